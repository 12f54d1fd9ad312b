//! Why a call to an engine failed. This is the one place where such failures become reasons.

use std::{error::Error, fmt, sync::Arc};

use tokio::time::Instant;

use crate::{
    metrics::METRICS,
    net::NotANumber,
    status::{Outcome, Reason, StatusMessage, text},
};

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

/// A failed call to an engine.
#[derive(Clone, Debug)]
pub struct EngineError {
    pub kind: ErrorKind,
    /// Fluss's error code, if a server answered with one.
    pub code: Option<i32>,
    /// Whether the change that the caller asked for may have been sent, and so may take effect.
    /// It is false for a read, for a failure before the change, and for a change that was refused.
    pub may_be_sent: bool,
    message: String,
    cause: Option<Arc<dyn Error + Send + Sync>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Unreachable,
    /// The engine did not answer in time, or its parts do not agree yet.
    Busy,
    /// The engine failed in a way that may be temporary, or its reply made no sense.
    Failed,
    /// The engine would refuse the same call again.
    Refused,
    AuthenticationFailed,
    NotAuthorized,
    TooFewServers,
    /// The table takes no change at present, or is no longer as the caller saw it.
    TableBusy,
    /// The server's release lacks the call, or Tablekeeper does not know its control messages.
    UnknownVersion,
    /// The call needs ZooKeeper, and the Engine gives no address for it.
    NoZooKeeper,
    ZooKeeperUnavailable,
}

impl ErrorKind {
    pub fn because(self, message: impl fmt::Display) -> EngineError {
        let message = message.to_string();
        EngineError { kind: self, code: None, may_be_sent: false, message, cause: None }
    }

    fn reason(self) -> Reason {
        match self {
            Self::Unreachable => Reason::EngineUnreachable,
            Self::Busy => Reason::EngineBusy,
            Self::Failed => Reason::EngineError,
            Self::Refused => Reason::EngineRefused,
            Self::AuthenticationFailed => Reason::AuthenticationFailed,
            Self::NotAuthorized => Reason::NotAuthorized,
            Self::TooFewServers => Reason::TooFewServers,
            Self::TableBusy => Reason::TableBusy,
            Self::UnknownVersion => Reason::UnknownVersion,
            Self::NoZooKeeper => Reason::NoZooKeeper,
            Self::ZooKeeperUnavailable => Reason::ZooKeeperUnavailable,
        }
    }
}

impl EngineError {
    pub fn table_changed() -> Self {
        ErrorKind::TableBusy.because("the table has changed since it was read")
    }

    /// The error for a batched read whose call was cancelled.
    pub fn cut_short() -> Self {
        ErrorKind::Busy.because("a read was interrupted, and will be made again")
    }

    pub fn caused_by(self, cause: impl Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Arc::new(cause)), ..self }
    }

    /// Marks this error as the failure of the changing call itself, and not of a read before it.
    /// Unless the engine refused the change, it may then have been sent.
    pub fn of_change(self) -> Self {
        use ErrorKind::{Busy, Failed, Unreachable};
        Self { may_be_sent: matches!(self.kind, Busy | Failed | Unreachable), ..self }
    }

    /// Whether the engine answered the call. A failure to reach it says nothing about the call.
    pub fn is_answer(&self) -> bool {
        !matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Busy)
    }

    pub fn has_code(&self, code: i32) -> bool {
        self.code == Some(code)
    }

    /// Whether the message contains `phrase`. Doris's errors can be told apart only by their words.
    pub fn says(&self, phrase: &str) -> bool {
        self.message.contains(phrase)
    }
}

/// Counts one call in the metrics.
pub fn count_call(
    driver: &'static str,
    call: &'static str,
    failure: Option<&EngineError>,
    started: Instant,
) {
    let outcome = match failure.map(|error| error.kind) {
        None => "ok",
        Some(ErrorKind::Unreachable) => "unreachable",
        Some(ErrorKind::Busy) => "timeout",
        Some(_) => "refused",
    };
    METRICS.called(driver, call, outcome, started.elapsed());
}

/// The text includes the cause, because it has to stand alone in a status.
impl fmt::Display for EngineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        f.write_str(&text::one_line(&format!("{}{cause}", self.message)))
    }
}

impl Error for EngineError {}

impl From<NotANumber> for EngineError {
    fn from(error: NotANumber) -> Self {
        ErrorKind::Failed.because(error)
    }
}

impl From<EngineError> for StatusMessage {
    fn from(error: EngineError) -> Self {
        Self { reason: error.kind.reason(), message: error.to_string() }
    }
}

impl From<EngineError> for Outcome {
    fn from(error: EngineError) -> Self {
        StatusMessage::from(error).into()
    }
}
