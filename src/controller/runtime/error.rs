//! Why a call to the API server failed. This is the one place where such failures become reasons.

use crate::status::{Reason, StatusMessage, text};

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    /// The caller acted on a version that is no longer current. It must read again, and write nothing.
    #[error("cannot {what}: the resource has changed since it was read")]
    Conflict { what: String },
    #[error("cannot {what}: {}", describe(cause))]
    Failed { what: String, cause: Box<kube::Error> },
    #[error("cannot {what}: the API server did not answer")]
    TimedOut { what: String },
}

fn describe(cause: &kube::Error) -> String {
    match cause {
        kube::Error::Api(status) => text::one_line(&status.message),
        other => other.to_string(),
    }
}

impl KubeError {
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict { .. })
    }

    /// The HTTP status, if the API server answered with one.
    pub fn code(&self) -> Option<u16> {
        let Self::Failed { cause, .. } = self else { return None };
        match &**cause {
            kube::Error::Api(status) => Some(status.code),
            _ => None,
        }
    }

    /// The label `outcome` of the metric for a reconcile that ended with `result`.
    pub fn label<T>(result: &Result<T, Self>) -> &'static str {
        match result {
            Ok(_) => "ok",
            Err(Self::Conflict { .. }) => "conflict",
            Err(_) => "error",
        }
    }
}

impl From<KubeError> for StatusMessage {
    fn from(error: KubeError) -> Self {
        let reason = if error.is_conflict() { Reason::Outdated } else { Reason::KubernetesError };
        reason.because(error)
    }
}
