//! The whole operator on a virtual clock, beside a simulated API server, Fluss and Doris.
//!
//! They sit beneath the drivers, so every guard runs. Start at `random_run.rs`.

// The world.
mod api_server;
mod faulty_link;
mod fluss;
mod harness;
mod network;
pub mod noise;
mod store;
mod world;

// What happens in it.
mod outsider;
mod random_run;
mod script;
mod specs;

// The judges.
mod convergence;
mod destructive_checks;
mod promises;

// The tests, and what runs many at once.
mod batch;
mod contracts;
mod costs;
mod crashes;
mod footprint;
mod garbage;
mod guards;
mod ill_engines;
mod properties;
mod races;
mod scale;
mod scenarios;
mod seeds;
mod standstills;
mod successors;
mod timing;
mod watches;
