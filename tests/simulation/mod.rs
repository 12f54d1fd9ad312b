//! The whole operator on a virtual clock, beside a simulated API server, Fluss and Doris.
//!
//! They sit beneath the drivers, so every guard runs. Start at `story.rs`.

// The world.
mod api_server;
mod fluss;
mod line;
mod network;
pub mod noise;
mod stage;
mod store;
mod world;

// What happens in it.
mod outsider;
mod specs;
mod story;

// The judges.
mod convergence;
mod customs;
mod promises;

// The tests, and what runs many at once.
mod batch;
mod contracts;
mod crashes;
mod garbage;
pub mod guards;
mod properties;
mod scale;
mod seeds;
mod standstills;
mod timing;
mod traps;
