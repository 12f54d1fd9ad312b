//! Guesses which name a mistyped one was meant to be.

use crate::status::text;

/// Returns "did you mean ...?", if one of `choices` is near enough to `given`.
pub fn guess<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<String> {
    text::nearest(given, choices).map(|best| format!("did you mean {best}?"))
}
