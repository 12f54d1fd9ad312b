//! What one Fluss server can do.
//!
//! No call returns a version, so this is read from the list of calls that a server offers when a
//! connection is opened. A coordinator and a tablet server each list only their own calls.

use super::messages::{
    AlterTableRequest, ApiVersionsResponse, EmptyWriteRequest, NotifyRequest, Request,
    StopReplicaRequest,
};
use crate::engine::{
    error::{ErrorKind, Result},
    fluss::dialect::release::Release,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub release: Release,
    /// A later version of a control message may mean something that a repair would undo.
    pub has_known_control_messages: bool,
}

impl Capabilities {
    /// Fails for a release before 0.9, which reports success for changes that it ignores.
    pub fn of(versions: &ApiVersionsResponse) -> Result<Self> {
        const LAST_CALL_OF_0_9: i32 = 1059;
        let latest = |key: i16| {
            versions.apis.iter().filter(|api| api.key == i32::from(key)).map(|api| api.max).max()
        };
        let release = if versions.server_type.is_none() {
            let why =
                "this is Fluss 0.8 or earlier, and Tablekeeper needs 0.9 or later; upgrade Fluss";
            return Err(ErrorKind::UnknownVersion.because(why));
        } else if latest(AlterTableRequest::API_KEY).max(latest(EmptyWriteRequest::API_KEY))
            > Some(0)
        {
            Release::V1
        } else if versions.apis.iter().any(|api| api.key > LAST_CALL_OF_0_9) {
            Release::V1Preview
        } else {
            Release::V0_9
        };
        let control = [NotifyRequest::API_KEY, StopReplicaRequest::API_KEY];
        let has_known_control_messages = control.into_iter().all(|key| latest(key) <= Some(0));
        Ok(Self { release, has_known_control_messages })
    }

    /// Fails if this release may be sent no repair.
    pub fn require_repairs(self) -> Result<()> {
        if self.has_known_control_messages {
            return Ok(());
        }
        Err(ErrorKind::UnknownVersion.because(
            "this release of Fluss has control messages that Tablekeeper does not know, so restart \
             the server that is at fault, or upgrade Tablekeeper",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::messages::ApiRange, *};

    fn of(last_key: i32, raised: Option<i32>, server_type: Option<i32>) -> Result<Capabilities> {
        let api = |key| ApiRange { key, min: 0, max: i32::from(Some(key) == raised) };
        let apis = (1000..=last_key).map(api).collect();
        Capabilities::of(&ApiVersionsResponse { apis, server_type })
    }

    #[test]
    fn only_a_new_version_of_a_control_message_turns_repairs_off() {
        for (last_key, raised, release, repairs) in [
            (1059, None, Release::V0_9, true),
            (1064, None, Release::V1Preview, true),
            (1099, Some(1044), Release::V1, true),
            (1064, Some(1014), Release::V1, true),
            (1064, Some(1018), Release::V1Preview, false),
            (1064, Some(1019), Release::V1Preview, false),
        ] {
            let server = of(last_key, raised, Some(2)).unwrap();
            assert_eq!((server.release, server.require_repairs().is_ok()), (release, repairs));
        }
        assert_eq!(of(1044, None, None).unwrap_err().kind, ErrorKind::UnknownVersion);
    }
}
