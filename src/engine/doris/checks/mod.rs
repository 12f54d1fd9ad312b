//! Looks for the states in which a table is stuck, in every table of the cluster.
//!
//! Each kind of fault has a watch for each database. What a scan's lists show is checked after
//! every scan. The rest is checked in a full round, once in each `repairAfter`, and after every
//! scan while a watch has a fault in view. A full round takes two statements for each database. A
//! table is read on its own only at first, and when a list shows that it may have changed.

mod damage;
mod inspector;
mod jobless_states;
mod missing_partitions;
mod round;
mod temporary_partitions;
mod waiting_jobs;

pub use inspector::Inspector;
