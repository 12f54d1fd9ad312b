//! The releases of Fluss whose differences matter here.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    V0_9,
    /// A build from before 1.0.0, which has all of 1.0 but the change of a bucket count.
    V1Preview,
    /// Release 1.0.0, or any later one.
    V1,
}

impl Release {
    /// Reads a version such as `0.9` or `1.0.0`. Returns `None` for one before 0.9.
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split(['.', '-']).map(|number| number.parse::<u32>().ok());
        match (numbers.next()??, numbers.next()?) {
            (0, Some(9)) => Some(Self::V0_9),
            (1.., _) => Some(Self::V1),
            _ => None,
        }
    }

    /// Whether the coordinator works on one drop at a time, so that the others wait their turn.
    pub fn queues_drops(self) -> bool {
        self > Self::V0_9
    }

    /// Whether StopReplica also deletes a log that the server has on its disk and does not hold.
    pub fn deletes_closed_logs(self) -> bool {
        self > Self::V0_9
    }

    /// Whether a server with a nearly full disk refuses writes and elections.
    pub fn limits_disks(self) -> bool {
        self > Self::V0_9
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V0_9 => "Fluss 0.9",
            Self::V1Preview => "Fluss 1.0-SNAPSHOT",
            Self::V1 => "Fluss 1.x",
        })
    }
}
