//! The owner marker. Doris has no custom properties, so the marker is the end of the table's
//! comment: `[tablekeeper.dev/owner 1 <installation> <namespace> <name> <uid> created|adopted]`.

use crate::schema::{Marker, Owner};

pub const OPENING: &str = "[tablekeeper.dev/owner ";

/// Returns the comment to store: the user's part, followed by the marker.
pub fn attach(comment: Option<&str>, marker: &Marker) -> String {
    let marker = match marker {
        Marker::None => String::new(),
        Marker::Unreadable(text) => format!("{OPENING}{text}"),
        Marker::Owner(Owner { installation, namespace, name, uid, created }) => {
            let origin = if *created { "created" } else { "adopted" };
            format!("{OPENING}1 {installation} {namespace} {name} {uid} {origin}]")
        }
    };
    let parts = [comment.unwrap_or_default(), &marker];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Splits a stored comment into the user's part and the marker.
pub fn detach(comment: &str) -> (Option<String>, Marker) {
    let some = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let Some((text, marker)) = comment.split_once(OPENING) else {
        return (some(comment), Marker::None);
    };
    let marker = match marker.split(' ').collect::<Vec<_>>()[..] {
        ["1", installation, namespace, name, uid, origin @ ("created]" | "adopted]")] => {
            Marker::Owner(Owner {
                installation: installation.into(),
                namespace: namespace.into(),
                name: name.into(),
                uid: uid.into(),
                created: origin == "created]",
            })
        }
        _ => Marker::Unreadable(marker.into()),
    };
    (some(text.strip_suffix(' ').unwrap_or(text)), marker)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Markers in this form are stored in users' engines, so this text must always decode.
    const VERSION_1: &str = "Orders  [tablekeeper.dev/owner 1 default shop orders u1 created]";

    #[test]
    fn format_version_1_decodes_and_round_trips() {
        let (comment, marker) = detach(VERSION_1);
        assert_eq!(comment.as_deref(), Some("Orders "));
        assert!(matches!(&marker, Marker::Owner(owner) if owner.name == "orders" && owner.created));
        assert_eq!(attach(comment.as_deref(), &marker), VERSION_1);
    }

    #[test]
    fn damage_or_a_later_version_is_kept_and_not_taken_for_no_marker() {
        for text in [VERSION_1.replace(" 1 ", " 2 "), format!("{VERSION_1} more")] {
            let (comment, marker) = detach(&text);
            assert!(matches!(marker, Marker::Unreadable(_)));
            assert_eq!(attach(comment.as_deref(), &marker), text);
        }
    }
}
