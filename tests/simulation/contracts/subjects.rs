//! Gives the real and the simulated Fluss cluster one interface, so that a contract can run on
//! either.

use serde_json::Value;
use testbed::{Action, Call, Fault, Node::Tablet, When};
use tokio::task::block_in_place;

use crate::{
    net::{Network, Sockets},
    simulation::{
        faulty_link::FaultyLink,
        fluss::{Delivery, Fluss, SERVERS},
    },
};

pub trait Subject {
    fn network(&self) -> &dyn Network;
    /// Returns an Engine's `spec.fluss` for this cluster.
    fn spec(&self) -> Value;
    /// Sets whether the coordinator's NotifyLeaderAndIsr and StopReplica requests to every server
    /// are lost.
    fn lose_control_calls(&mut self, are_lost: bool);
    /// Returns once a control call has been lost.
    fn await_loss(&self);
    fn stop_server(&self, id: i32);
    fn start_server(&self, id: i32);
    fn has_log(&self, server: i32, table: i64) -> bool;
    /// Writes rows to the table. The simulated cluster writes to its other tables too.
    fn write(&self, table: &str, rows: usize);
}

pub struct Real<'a> {
    fluss: &'a testbed::Fluss,
    faults: Vec<Fault>,
}

impl<'a> Real<'a> {
    pub fn new(fluss: &'a testbed::Fluss) -> Self {
        Self { fluss, faults: Vec::new() }
    }
}

impl Subject for Real<'_> {
    fn network(&self) -> &dyn Network {
        &Sockets
    }

    fn spec(&self) -> Value {
        self.fluss.spec()
    }

    fn lose_control_calls(&mut self, are_lost: bool) {
        let calls = [Call::Notify, Call::StopReplica].into_iter().filter(|_| are_lost);
        self.faults =
            calls.map(|it| self.fluss.fault(When::fluss().calls(it), Action::Lose)).collect();
    }

    fn await_loss(&self) {
        testbed::until("a call is lost", || self.faults.iter().any(|fault| fault.hits() > 0));
    }

    fn stop_server(&self, id: i32) {
        block_in_place(|| self.fluss.stop_server(Tablet(id as usize)));
    }

    fn start_server(&self, id: i32) {
        block_in_place(|| self.fluss.start_server(Tablet(id as usize)));
    }

    fn has_log(&self, server: i32, table: i64) -> bool {
        !self.fluss.files(server as usize, table).is_empty()
    }

    fn write(&self, table: &str, rows: usize) {
        block_in_place(|| self.fluss.client.write(table, 0..rows as i64));
    }
}

impl Subject for FaultyLink {
    fn network(&self) -> &dyn Network {
        self
    }

    fn spec(&self) -> Value {
        Fluss::spec()
    }

    fn lose_control_calls(&mut self, are_lost: bool) {
        for server in &mut self.world.lock().fluss.servers {
            server.delivery = if are_lost { Delivery::Lost } else { Delivery::Prompt };
        }
    }

    fn await_loss(&self) {}

    fn stop_server(&self, id: i32) {
        self.world.lock().fluss.stop_server(id);
    }

    fn start_server(&self, id: i32) {
        self.world.lock().fluss.start_server(id);
    }

    fn has_log(&self, server: i32, table: i64) -> bool {
        self.world.lock().fluss.server(server).disk.keys().any(|log| log.table.0 == table)
    }

    fn write(&self, _: &str, rows: usize) {
        SERVERS.into_iter().for_each(|id| self.world.lock().fluss.take_rows(id, rows));
    }
}
