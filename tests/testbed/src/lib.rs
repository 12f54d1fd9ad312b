//! A real Kubernetes API server and a real Apache Fluss on loopback, with a fault proxy before
//! every Fluss listener.
//!
//! Calls block, and panic with the cause when they fail. [`TestEnv`] is the place to start.

mod certificates;
mod doris;
mod env;
mod flink;
mod fluss;
mod installation;
mod kubelet;
mod kubernetes;
mod operator;
mod process;
mod tools;
mod wait;

pub use doris::{
    Doris, DorisClient, DorisFault, DorisTable, EmbeddedDoris, Failure, Interference, Reply, Row,
    Statement,
};
pub use env::{DATABASE, Product, TestEnv};
pub use flink::Flink;
pub use fluss::{
    Acks, Action, Backup, BareClient, Call, Fault, Fluss, JavaClient, LiveTable, Node, Record,
    Request, SecureZooKeeper, Sender, Traffic, When,
};
pub use installation::RELEASE;
pub use kubelet::{COORDINATOR, Kubelet, TABLET_SERVERS};
pub use kubernetes::{Condition, ControlPlane, History, Object, Resource};
pub use operator::Operator;
pub use process::{Usage, free_port, scratch_directory};
pub use tools::{run_helm, run_lua};
pub use wait::{after_timer, eventually, until};
