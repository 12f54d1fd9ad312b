//! Runs the whole operator on a virtual clock, beside a simulated API server, Fluss and Doris.
//!
//! The simulated servers sit beneath the drivers, so every guard runs. Start at `random_run.rs`.

// These modules simulate the servers and the network.
mod api_server;
mod faulty_link;
mod fluss;
mod harness;
mod limits;
mod loopback;
mod network;
pub mod noise;
mod store;
mod world;

// These modules supply the users' actions and the faults.
mod outsider;
mod random_run;
mod script;
mod specs;

// These modules check the promises of docs/guarantees.md.
mod convergence;
mod destructive_checks;
mod move_checks;
mod promises;

// These modules are the tests, and `batch` runs many cases at once.
mod batch;
mod contracts;
mod costs;
mod crashes;
mod footprint;
mod garbage;
mod guards;
mod ill_engines;
mod large;
mod moves;
mod properties;
mod races;
mod releases;
mod scale;
mod scenarios;
mod seeds;
mod standstills;
mod successors;
mod timing;
mod watches;
