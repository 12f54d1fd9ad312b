//! Turns Fluss's error codes and Java stack traces into typed errors with a readable sentence.

use crate::engine::error::{EngineError, ErrorKind};

/// Fluss's error codes, as far as they are told apart here.
pub mod code {
    pub const UNKNOWN: i32 = -1;
    pub const DATABASE_MISSING: i32 = 4;
    pub const TABLE_MISSING: i32 = 7;
    pub const TABLE_EXISTS: i32 = 8;
    pub const NOT_LEADER_OR_FOLLOWER: i32 = 12;
    pub const INVALID_TABLE: i32 = 15;
    pub const INVALID_DATABASE: i32 = 16;
    pub const INVALID_REPLICATION_FACTOR: i32 = 17;
    pub const OFFSET_OUT_OF_RANGE: i32 = 19;
    pub const UNKNOWN_BUCKET: i32 = 21;
    pub const STALE_BUCKET_EPOCH: i32 = 22;
    pub const STALE_COORDINATOR_EPOCH: i32 = 23;
    pub const STALE_LEADER_EPOCH: i32 = 24;
    pub const NOT_PARTITIONED: i32 = 37;
    pub const INVALID_CONFIG: i32 = 39;
    pub const INVALID_PARTITION: i32 = 43;
    pub const TOO_MANY_PARTITIONS: i32 = 45;
    pub const AUTHENTICATION: i32 = 46;
    pub const AUTHORIZATION: i32 = 48;
    pub const TOO_MANY_BUCKETS: i32 = 49;
    pub const RETRIABLE_AUTHENTICATION: i32 = 51;
    pub const NO_LAKE_SNAPSHOT: i32 = 53;
    pub const LAKE_TABLE_EXISTS: i32 = 54;
    pub const INVALID_ALTER: i32 = 56;
    pub const REBALANCE_FAILED: i32 = 61;
    pub const NOT_LEADING_COORDINATOR: i32 = 65;
    pub const DISK_FULL: i32 = 70;
}

/// The error for a call that a server answered with `code`.
pub fn answered<'a>(call: &str, code: i32, message: Option<&'a str>) -> EngineError {
    use code::*;
    let kind = match code {
        AUTHENTICATION | RETRIABLE_AUTHENTICATION => ErrorKind::AuthenticationFailed,
        AUTHORIZATION => ErrorKind::NotAuthorized,
        INVALID_REPLICATION_FACTOR => ErrorKind::TooFewServers,
        INVALID_TABLE | INVALID_DATABASE | NOT_PARTITIONED | INVALID_CONFIG | INVALID_PARTITION
        | TOO_MANY_PARTITIONS | TOO_MANY_BUCKETS | LAKE_TABLE_EXISTS | INVALID_ALTER
        | REBALANCE_FAILED => ErrorKind::Refused,
        UNKNOWN if call.ends_with("Table") && message.is_some_and(is_objection) => {
            ErrorKind::Refused
        }
        _ => ErrorKind::Failed,
    };
    // A refusal starts with the user's name, which comes from a Secret and must not appear in a
    // status.
    let anonymous = |cause: &'a str| match code {
        AUTHORIZATION => cause.find("no authorization").and_then(|start| cause.get(start..)),
        _ => Some(cause),
    };
    let mut error = match message.map(cause).and_then(anonymous).filter(|cause| !cause.is_empty()) {
        Some(cause) => kind.because(format!("Fluss refused {call}: {cause}")),
        None if code == AUTHORIZATION => kind.because(format!(
            "Fluss refused {call}: no authorization; grant the Engine's user READ on the table's database"
        )),
        None => kind.because(format!("Fluss refused {call} with error {code}")),
    };
    error.code = Some(code);
    error
}

/// The error in one bucket's part of a reply, if it has one.
pub fn of_bucket(call: &str, code: Option<i32>, message: Option<&str>) -> Option<EngineError> {
    code.filter(|code| *code != 0).map(|code| answered(call, code, message))
}

/// Whether a server said, to ListOffsets, that it does not hold the bucket.
pub fn disowns_bucket(error: &EngineError) -> bool {
    error.has_code(code::NOT_LEADER_OR_FOLLOWER) || error.has_code(code::UNKNOWN_BUCKET)
}

/// Whether a failure with the catch-all code is an objection to the request itself. A lake's
/// catalog fails with that code both when it objects and when it is down.
fn is_objection(trace: &str) -> bool {
    let objections = ["IllegalArgumentException", "UnsupportedOperationException"];
    let root = root_line(trace).split(": ").next().unwrap_or_default();
    objections.iter().any(|class| root.ends_with(class))
}

fn root_line(trace: &str) -> &str {
    let root = trace.lines().rev().find_map(|line| line.strip_prefix("Caused by: "));
    root.or(trace.lines().next()).unwrap_or_default()
}

/// The root cause's sentence, from a message that may be a whole Java stack trace.
fn cause(message: &str) -> &str {
    let mut sentence = root_line(message);
    while let Some((class, rest)) = sentence.split_once(": ")
        && class.contains('.')
        && !class.contains(' ')
        && (class.ends_with("Exception") || class.ends_with("Error"))
    {
        sentence = rest;
    }
    sentence.trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_does_not_name_the_user() {
        let text = "Principal FlussPrincipal{name='ann', type='User'} have no authorization to operate DROP";
        let error = answered("DropTable", code::AUTHORIZATION, Some(text));
        assert_eq!(error.to_string(), "Fluss refused DropTable: no authorization to operate DROP");
    }

    #[test]
    fn a_stack_trace_becomes_its_root_sentence() {
        let trace = "a.b.OuterException: outer\n\tat a.b.C.d(C.java:1)\n\
                     Caused by: a.b.WrapException: java.lang.IllegalStateException: No: really.\n\t... 3 more";
        assert_eq!(cause(trace), "No: really.");
        assert_eq!(cause("table.log.ttl: bad value"), "table.log.ttl: bad value");
    }
}
