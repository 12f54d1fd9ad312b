//! Every call from one operator to anything else passes here, where it can be lost, delayed or
//! repeated, and where the operator can be made to crash.

use std::{future::pending, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::world::{Shared, World};

/// Below `repairAfter`, which the promises assume of a request that is only late.
pub const LONGEST_DELAY: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Line {
    pub world: Shared,
    /// Each start has a new number.
    pub operator: usize,
}

pub struct Call {
    pub what: String,
    pub is_write: bool,
    /// A statement is not repeated on its way: no client could then promise "at most once".
    pub may_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Prompt,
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

impl Line {
    /// `None` if the connection broke. The request goes on even if its caller does not.
    pub async fn send<T: Send + 'static>(
        &self,
        call: Call,
        deliver: impl Fn(&mut World, Instant) -> T + Send + 'static,
    ) -> Option<T> {
        let line = self.clone();
        let carried = tokio::spawn(async move { line.carry(call, Instant::now(), deliver).await });
        match carried.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Ok(reply) => Some(reply),
            Err(Failure::Broken) => None,
            Err(Failure::Silent) => pending().await,
        }
    }

    /// `deliver` is given the time at which the request was sent.
    pub async fn carry<T>(
        &self,
        call: Call,
        sent: Instant,
        deliver: impl Fn(&mut World, Instant) -> T,
    ) -> Result<T, Failure> {
        let (fate, latency) = self.depart(&call)?;
        sleep_until(sent + if let Fate::Late(delay) = fate { delay } else { latency }).await;
        let (reply, held) = {
            let mut world = self.world.lock();
            match fate {
                Fate::Refused => return Err(Failure::Broken),
                Fate::Swallowed => return Err(Failure::Silent),
                Fate::Twice => _ = deliver(&mut world, sent),
                _ => {}
            }
            let reply = deliver(&mut world, sent);
            world.check();
            if !world.survives(self.operator, "after", &call) {
                return Err(Failure::Silent);
            }
            (reply, world.held_reply.take())
        };
        if let Some(delay) = if let Fate::ReplyLate(delay) = fate { Some(delay) } else { held } {
            sleep(delay).await;
        }
        if fate == Fate::ReplyLost { Err(Failure::Broken) } else { Ok(reply) }
    }

    fn depart(&self, call: &Call) -> Result<(Fate, Duration), Failure> {
        let mut world = self.world.lock();
        if !world.survives(self.operator, "before", call) {
            return Err(Failure::Silent);
        }
        if call.is_write {
            world.last_write = Instant::now();
        }
        let latency = Duration::from_millis(world.dice.u64(1..5));
        if world.to_swallow.take_if(|what| *what == call.what).is_some() {
            return Ok((Fate::Swallowed, latency));
        }
        // Writes are few, and matter most.
        if !world.is_unlucky(if call.is_write { 5.0 } else { 1.0 }) {
            return Ok((Fate::Prompt, latency));
        }
        let delay = world.some_time(LONGEST_DELAY);
        let fate = world.pick([
            Fate::Refused,
            Fate::Swallowed,
            Fate::ReplyLost,
            Fate::Late(delay),
            Fate::ReplyLate(delay),
            if call.may_repeat { Fate::Twice } else { Fate::ReplyLost },
        ]);
        world.note(format!("operator {}'s {} is {fate:?}", self.operator, call.what));
        Ok((fate, latency))
    }
}
