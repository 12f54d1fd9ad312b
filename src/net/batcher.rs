//! Merges the requests that arrive during one call into the next call.

use std::mem;

use parking_lot::Mutex;
use tokio::sync::oneshot::{self, Sender, error::TryRecvError};

/// Makes one call at a time, for all the requests that are waiting when the call begins.
pub struct Batcher<Request, Reply> {
    waiting: Mutex<Vec<(Request, Sender<Reply>)>>,
    calling: tokio::sync::Mutex<()>,
}

impl<Request, Reply> Default for Batcher<Request, Reply> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), calling: Default::default() }
    }
}

impl<Request, Reply> Batcher<Request, Reply> {
    /// Answers `request` from a call that begins after this function does, so the reply is as
    /// fresh as that of a call of its own. `call` must return one reply for each request, in order.
    ///
    /// Returns `None` if the caller who made the shared call was cancelled.
    pub async fn ask<Call>(
        &self,
        request: Request,
        call: impl FnOnce(Vec<Request>) -> Call,
    ) -> Option<Reply>
    where
        Call: Future<Output = Vec<Reply>>,
    {
        let (sender, mut reply) = oneshot::channel();
        self.waiting.lock().push((request, sender));
        let _calling = self.calling.lock().await;
        // The reply is already there if an earlier caller took this request into its call.
        match reply.try_recv() {
            Err(TryRecvError::Empty) => {}
            answered => return answered.ok(),
        }
        let (requests, senders): (Vec<_>, Vec<_>) =
            mem::take(&mut *self.waiting.lock()).into_iter().unzip();
        for (sender, reply) in senders.into_iter().zip(call(requests).await) {
            sender.send(reply).ok();
        }
        reply.try_recv().ok()
    }
}
