//! Chooses which coordinator's pod is evicted next. From Fluss 1.0 there can be several, of which
//! one leads and the others stand by.

use super::rollout::Pod;
use crate::status::{Reason, StatusMessage};

#[derive(Debug, PartialEq, Eq)]
pub enum NextCoordinator<'a> {
    /// No client notices the eviction of this pod.
    Standby(&'a Pod),
    /// The next leader sends every NotifyLeaderAndIsr again, so this needs a proof of safety.
    Leader(&'a Pod),
}

/// Returns the pod of the coordinator that leads at `host`, once every pod is ready.
pub fn leader<'a>(pods: &'a [Pod], host: &str) -> Result<&'a Pod, StatusMessage> {
    let leader = find(pods, host)?;
    match pods.iter().find(|pod| !pod.is_ready) {
        Some(pod) => Err(Reason::RestartHeld.because(format!("pod {} is not ready", pod.name))),
        None => Ok(leader),
    }
}

fn find<'a>(pods: &'a [Pod], host: &str) -> Result<&'a Pod, StatusMessage> {
    let is_there =
        |pod: &&Pod| pod.ip.as_deref() == Some(host) || host.split('.').next() == Some(&pod.name);
    match (pods, &Vec::from_iter(pods.iter().filter(is_there))[..]) {
        ([only], _) => Ok(only),
        (_, [found]) => Ok(found),
        _ => Err(Reason::CannotRestart.because(format!(
            "the leading coordinator advertises {host}, which is not the name or the address of one \
             pod; delete the coordinators' pods yourself, one at a time"
        ))),
    }
}

/// Returns the next outdated pod. The leader goes last, so that the lead changes hands only once.
pub fn next_outdated<'a>(
    pods: &'a [Pod],
    host: &str,
) -> Result<NextCoordinator<'a>, StatusMessage> {
    let leading = find(pods, host)?;
    let standbys = || pods.iter().filter(|pod| pod.is_outdated && *pod != leading);
    // A pod that never became ready must not block the revert that mends it.
    if let Some(broken) = standbys().find(|pod| !pod.is_ready) {
        return Ok(NextCoordinator::Standby(broken));
    }
    leader(pods, host)?;
    Ok(standbys().next().map_or(NextCoordinator::Leader(leading), NextCoordinator::Standby))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::ServerId;

    /// Each pod is a letter: `o` is outdated and `n` is new. Upper case means unready.
    fn next(pods: &str, host: &str) -> String {
        let pod = |(id, letter): (i64, char)| Pod {
            name: format!("c-{id}"),
            server: ServerId(id),
            uid: Some(id.to_string()),
            ip: Some(format!("10.0.0.{id}")),
            is_outdated: "oO".contains(letter),
            is_ready: letter.is_lowercase(),
            is_durable: false,
        };
        match next_outdated(&Vec::from_iter((0..).zip(pods.chars()).map(pod)), host) {
            Ok(NextCoordinator::Standby(pod)) => format!("standby {}", pod.name),
            Ok(NextCoordinator::Leader(pod)) => format!("leader {}", pod.name),
            Err(why) => why.reason.to_string(),
        }
    }

    #[test]
    fn standbys_go_first_and_one_at_a_time() {
        assert_eq!(next("ooo", "c-0.hs.fluss.svc"), "standby c-1");
        assert_eq!(next("oNo", "c-0.hs.fluss.svc"), "RestartHeld");
        assert_eq!(next("nOo", "10.0.0.2"), "standby c-1");
        assert_eq!(next("nno", "10.0.0.2"), "leader c-2");
        assert_eq!(next("oo", "fluss.example.com"), "CannotRestart");
        assert_eq!(next("o", "fluss.example.com"), "leader c-0");
    }
}
