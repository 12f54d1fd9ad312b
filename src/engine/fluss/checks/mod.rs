//! The checks of a whole cluster for faults that are no lost request.
//!
//! Each reads one scan and adds to its report. Only a missing partition is also mended.

pub mod balance;
pub mod disks;
pub mod elections;
pub mod empty_returns;
pub mod half_created;
pub mod lost_rows;
pub mod outages;
pub mod partitions;
pub mod tiering;
