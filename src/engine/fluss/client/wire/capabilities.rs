//! What one Fluss server can do.
//!
//! No call returns a version, so this is read from the list of calls that a server offers when a
//! connection is opened.

use super::messages::{
    ApiVersionsResponse, NotifyRequest, Request, SettingsRequest, StopReplicaRequest,
};
use crate::engine::error::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The release, as far as the list of calls shows it.
    pub version: &'static str,
    /// Releases before 0.9 report success for a new column, and ignore it.
    pub adds_columns: bool,
    /// Releases before 0.9 ignore `aggregate` and `autoIncrement` in the same way.
    pub has_column_functions: bool,
    pub describes_settings: bool,
    /// Releases after 0.9 add fields to the control messages, and fence them by a coordinator
    /// epoch.
    pub has_known_control_messages: bool,
}

impl Capabilities {
    pub fn of(versions: &ApiVersionsResponse) -> Self {
        const LAST_KEY_OF_0_9: i32 = 1059;
        let control = [NotifyRequest::API_KEY, StopReplicaRequest::API_KEY].map(i32::from);
        let is_newer = versions
            .apis
            .iter()
            .any(|api| api.key > LAST_KEY_OF_0_9 || (control.contains(&api.key) && api.max > 0));
        let is_older = !is_newer && versions.server_type.is_none();
        Self {
            version: if is_newer {
                "Fluss >0.9"
            } else if is_older {
                "Fluss <0.9"
            } else {
                "Fluss 0.9"
            },
            adds_columns: !is_older,
            has_column_functions: !is_older,
            describes_settings: versions
                .apis
                .iter()
                .any(|api| api.key == i32::from(SettingsRequest::API_KEY)),
            has_known_control_messages: !is_newer && !is_older,
        }
    }

    /// Fails if this release may be sent no repair.
    pub fn require_repairs(self) -> Result<()> {
        if self.has_known_control_messages {
            return Ok(());
        }
        Err(ErrorKind::UnknownVersion.because(format!(
            "Tablekeeper repairs only Fluss 0.9 and this is {}, so restart the server that is at fault",
            self.version
        )))
    }
}
