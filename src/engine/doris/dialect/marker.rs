//! The owner marker. Doris has no custom properties, so the marker is the end of the table's comment:
//! `[tablekeeper.dev/owner 2 <installation> <namespace> <name> <uid> <table> created|adopted]`.
//! Format version 1 lacks `<table>`.

use crate::schema::{Marker, Owner, TablePath};

pub const OPENING: &str = "[tablekeeper.dev/owner ";

/// Returns the comment to store: the user's part, followed by the marker.
pub fn attach(comment: Option<&str>, marker: &Marker) -> String {
    let marker = match marker {
        Marker::None => String::new(),
        Marker::Unreadable(text) => format!("{OPENING}{text}"),
        Marker::Owner(owner) | Marker::Displaced(owner) => {
            let Owner { installation, namespace, name, uid, created, written_for } = owner;
            let version = owner.format_version();
            let table = written_for.as_ref().map(|it| format!("{it} ")).unwrap_or_default();
            let origin = if *created { "created" } else { "adopted" };
            format!("{OPENING}{version} {installation} {namespace} {name} {uid} {table}{origin}]")
        }
    };
    let parts = [comment.unwrap_or_default(), &marker];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Returns the user's part of a stored comment.
pub fn without_marker(comment: &str) -> Option<String> {
    let before =
        comment.split_once(OPENING).map(|(text, _)| text.strip_suffix(' ').unwrap_or(text));
    Some(before.unwrap_or(comment).to_owned()).filter(|text| !text.is_empty())
}

/// Reads the marker in the stored comment of the table at `path`.
pub fn read(comment: &str, path: &TablePath) -> Marker {
    let Some((_, text)) = comment.split_once(OPENING) else { return Marker::None };
    owner(text).map_or_else(|| Marker::Unreadable(text.into()), |it| Marker::found_on(path, it))
}

fn owner(text: &str) -> Option<Owner> {
    let words: Vec<&str> = text.split(' ').collect();
    let [version, installation, namespace, name, uid, ref rest @ .., origin] = words[..] else {
        return None;
    };
    let written_for = match (version, rest) {
        ("1", []) => None,
        ("2", [table]) => Some(table.to_string()),
        _ => return None,
    };
    ["created]", "adopted]"].contains(&origin).then(|| Owner {
        installation: installation.into(),
        namespace: namespace.into(),
        name: name.into(),
        uid: uid.into(),
        created: origin == "created]",
        written_for,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::path;

    /// Markers in these forms are stored in users' engines, so these texts must always decode.
    const VERSION_1: &str = "Orders  [tablekeeper.dev/owner 1 default shop orders u1 created]";
    const VERSION_2: &str =
        "Orders  [tablekeeper.dev/owner 2 default shop orders u1 7458f44c created]";

    #[test]
    fn each_format_version_decodes_and_round_trips() {
        for text in [VERSION_1, VERSION_2] {
            let marker = read(text, &path());
            assert_eq!(without_marker(text).as_deref(), Some("Orders "));
            assert!(matches!(&marker, Marker::Owner(it) if it.name == "orders" && it.created));
            assert_eq!(attach(Some("Orders "), &marker), text);
        }
    }

    #[test]
    fn damage_or_a_later_version_is_kept_and_not_taken_for_no_marker() {
        for text in [VERSION_2.replace(" 2 ", " 3 "), format!("{VERSION_1} more")] {
            let marker = read(&text, &path());
            assert!(matches!(marker, Marker::Unreadable(_)));
            assert_eq!(attach(without_marker(&text).as_deref(), &marker), text);
        }
    }
}
