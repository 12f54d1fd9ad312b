//! Every call from one operator to anything else passes here, where it can be lost, delayed or
//! repeated, and where the operator can be made to crash.

use std::{future::pending, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::world::{Shared, World};

/// The longest delay is below `repairAfter`, as the promises assume of a request that is only late.
pub const LONGEST_DELAY: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct FaultyLink {
    pub world: Shared,
    /// The operator's number. Each start of an operator has a new number.
    pub operator: usize,
}

pub struct Call {
    pub what: String,
    pub is_write: bool,
    /// Whether the call can be delivered twice. A SQL statement is not repeated on its way: no
    /// client could then promise "at most once".
    pub may_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    None,
    Refused,
    Swallowed,
    ReplyLost,
    Late(Duration),
    ReplyLate(Duration),
    Twice,
}

pub enum Failure {
    Broken,
    Silent,
}

impl FaultyLink {
    /// Sends a call, and returns `None` if the connection broke. The request goes on even if its
    /// caller does not.
    pub async fn send<T: Send + 'static>(
        &self,
        call: Call,
        deliver: impl Fn(&mut World, Instant) -> T + Send + 'static,
    ) -> Option<T> {
        let link = self.clone();
        let carried = tokio::spawn(async move { link.carry(call, Instant::now(), deliver).await });
        match carried.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Ok(reply) => Some(reply),
            Err(Failure::Broken) => None,
            Err(Failure::Silent) => pending().await,
        }
    }

    /// Carries a call through any fault. `deliver` is given the time at which the request was sent.
    pub async fn carry<T>(
        &self,
        call: Call,
        sent: Instant,
        deliver: impl Fn(&mut World, Instant) -> T,
    ) -> Result<T, Failure> {
        let (fault, latency) = self.depart(&call)?;
        sleep_until(sent + if let Fault::Late(delay) = fault { delay } else { latency }).await;
        let (reply, held) = {
            let mut world = self.world.lock();
            match fault {
                Fault::Refused => return Err(Failure::Broken),
                Fault::Swallowed => return Err(Failure::Silent),
                Fault::Twice => _ = deliver(&mut world, sent),
                _ => {}
            }
            let reply = deliver(&mut world, sent);
            world.check();
            if !world.survives(self.operator, "after", &call) {
                return Err(Failure::Silent);
            }
            (reply, world.held_reply.take())
        };
        if let Some(delay) = if let Fault::ReplyLate(delay) = fault { Some(delay) } else { held } {
            sleep(delay).await;
        }
        if fault == Fault::ReplyLost { Err(Failure::Broken) } else { Ok(reply) }
    }

    fn depart(&self, call: &Call) -> Result<(Fault, Duration), Failure> {
        let mut world = self.world.lock();
        if !world.survives(self.operator, "before", call) {
            return Err(Failure::Silent);
        }
        world.calls.push(call.what.clone());
        if call.is_write {
            world.last_write = Instant::now();
        }
        let latency = Duration::from_millis(world.rng.u64(1..5));
        if world.to_swallow.take_if(|what| *what == call.what).is_some() {
            return Ok((Fault::Swallowed, latency));
        }
        if let Some((start, delay)) = world.slow_calls
            && call.what.starts_with(start)
        {
            return Ok((Fault::Late(delay), latency));
        }
        // Writes meet more faults, since they are few and matter most.
        if !world.is_unlucky(if call.is_write { 5.0 } else { 1.0 }) {
            return Ok((Fault::None, latency));
        }
        let delay = world.some_time(LONGEST_DELAY);
        let fault = world.pick([
            Fault::Refused,
            Fault::Swallowed,
            Fault::ReplyLost,
            Fault::Late(delay),
            Fault::ReplyLate(delay),
            if call.may_repeat { Fault::Twice } else { Fault::ReplyLost },
        ]);
        world.note(format!("operator {}'s {} is {fault:?}", self.operator, call.what));
        Ok((fault, latency))
    }
}
