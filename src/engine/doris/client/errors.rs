//! Sorts Doris's errors. It gives nearly all of them the same code, so they go by their words.

use crate::engine::error::{EngineError, ErrorKind};

/// The words by which Doris refuses to change a table that has temporary partitions.
pub const TEMPORARY_PARTITIONS: &str = "there are temp partitions";
/// A frontend that has just ceased to be the master says this, and has not run the statement.
pub const NO_LONGER_MASTER: &str = "Master FE is not ready";

const BAD_LOGIN: u16 = 1045;

/// Each of these errors passes by itself or when rights are granted. Any other is a refusal.
const KINDS: [(ErrorKind, &[&str]); 5] = [
    (ErrorKind::NotAuthorized, &["Access denied", "command denied to user"]),
    (
        ErrorKind::Unreachable,
        &[
            "Failed to get master client",
            "ForwardToMasterException",
            "Node catalog is not ready",
            NO_LONGER_MASTER,
        ],
    ),
    (
        ErrorKind::TooFewServers,
        &["less than the number of available backends", "Failed to find enough"],
    ),
    (
        ErrorKind::TableBusy,
        &[
            "is not NORMAL",
            "cannot be dropped. please cancel",
            "in the COMMITTED state",
            "has few healthy replica",
            "Normal replica number of tablet",
            "has build index job",
            "has been built specified index",
            "during truncating table",
            "meta has been changed",
            TEMPORARY_PARTITIONS,
        ],
    ),
    (
        ErrorKind::Failed,
        &[
            "Failed to create partition",
            "Reach limit of connections",
            "get lock timeout",
            "lock. Try again",
            "the command may be succeed",
        ],
    ),
];

pub fn sort(code: u16, message: &str) -> EngineError {
    let sentence = essence(message);
    // A syntax error quotes the statement, in which a comment may have any of the phrases.
    let first_line = message.lines().next().filter(|line| !line.contains("mismatched input"));
    let says = |phrase: &&str| first_line.unwrap_or_default().contains(phrase);
    let kind = match KINDS.iter().find(|(_, phrases)| phrases.iter().any(says)) {
        _ if code == BAD_LOGIN => ErrorKind::AuthenticationFailed,
        Some((kind, _)) => *kind,
        None => ErrorKind::Refused,
    };
    // The user's name comes from a Secret, so it must not appear in a status.
    let is_of_user = matches!(kind, ErrorKind::AuthenticationFailed | ErrorKind::NotAuthorized);
    let anonymous = match sentence.split_once("user '") {
        Some((start, _)) if is_of_user => Some(format!("{start}this user")),
        _ => None,
    };
    let cure = match kind {
        ErrorKind::AuthenticationFailed => "; correct the Secret that the Engine names",
        ErrorKind::NotAuthorized => {
            "; grant the Engine's user SELECT_PRIV, LOAD_PRIV, ALTER_PRIV, CREATE_PRIV, DROP_PRIV and \
             SHOW_VIEW_PRIV on the database, or ADMIN_PRIV ON *.*.*"
        }
        ErrorKind::TooFewServers => "; start the backends that are down, or ask for fewer replicas",
        _ => "",
    };
    kind.because(format!("Doris says: {:.800}{cure}", anonymous.unwrap_or(sentence)))
}

/// Puts the error on one line. Where it quotes a statement and points into it, only the part from
/// there on is kept.
fn essence(message: &str) -> String {
    let message = message.rsplit("detailMessage = ").next().unwrap_or(message);
    let mut lines: Vec<String> = Vec::new();
    for line in message.lines().filter(|line| !line.trim().is_empty()) {
        match (line.trim(), lines.last_mut()) {
            ("^", Some(quoted)) => {
                *quoted = quoted.chars().skip(line.len().saturating_sub(1)).take(60).collect()
            }
            _ => lines.push(line.into()),
        }
    }
    Vec::from_iter(lines.iter().map(|line| line.trim())).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syntax_error_keeps_its_place_and_its_cause() {
        let message = "errCode = 2, detailMessage = Syntax error in line 1:\n\
                       ... 'is not NORMAL' DEFAULT CURRENT_DATE\n                            ^\n\
                       Encountered: IDENTIFIER\nExpected\n";
        let error = sort(1105, message);
        assert_eq!(error.kind, ErrorKind::Refused);
        assert!(error.says("line 1: CURRENT_DATE Encountered: IDENTIFIER Expected"), "{error}");
    }
}
