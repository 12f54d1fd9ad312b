//! Makes one call of those that are asked for while another is under way.

use parking_lot::Mutex;
use tokio::sync::oneshot::{self, Sender};

use super::Result;
use crate::model::{Reason, TablePath};

pub struct Together<T> {
    asked: Mutex<Vec<(TablePath, Sender<Result<T>>)>>,
    calling: tokio::sync::Mutex<()>,
}

impl<T> Default for Together<T> {
    fn default() -> Self {
        Self { asked: Mutex::default(), calling: Default::default() }
    }
}

impl<T> Together<T> {
    /// The `call` that answers it begins after this does. It gives one result for each path.
    pub async fn ask<Call>(
        &self,
        path: &TablePath,
        call: impl FnOnce(Vec<TablePath>) -> Call,
    ) -> Result<T>
    where
        Call: Future<Output = Vec<Result<T>>>,
    {
        let (caller, mut answer) = oneshot::channel();
        self.asked.lock().push((path.clone(), caller));
        let _turn = self.calling.lock().await;
        if answer.is_empty() {
            let (paths, callers): (Vec<_>, Vec<_>) =
                std::mem::take(&mut *self.asked.lock()).into_iter().unzip();
            for (caller, result) in callers.into_iter().zip(call(paths).await) {
                caller.send(result).ok();
            }
        }
        answer
            .try_recv()
            .unwrap_or_else(|_| Err(Reason::EngineBusy.because("a shared read was cut short")))
    }
}
