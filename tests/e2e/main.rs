//! The operator against a real API server and a real Fluss, one file for each behaviour.

mod access;
mod activation;
mod admission;
mod bad_input;
mod changes;
mod command_line;
mod connection;
mod creation;
mod deletion;
mod doris;
mod drift;
mod examples;
mod guards;
mod hand_over;
mod isolation;
mod ownership;
mod partitions;
mod scene;
mod uninstall;
mod unnoticed;
