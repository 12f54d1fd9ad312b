//! Guesses which name a mistyped one was meant to be.

/// Comparing long texts is slow, and no name that people type is longer than this.
const LONGEST_BYTES: usize = 256;

/// Returns "did you mean ...?", if one of `choices` is near enough to `given`.
pub fn guess<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<String> {
    if given.len() > LONGEST_BYTES {
        return None;
    }
    let given = given.to_lowercase();
    let likeness = |choice: &str| strsim::jaro_winkler(&given, &choice.to_lowercase());
    let best = choices.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(best) > 0.8).then(|| format!("did you mean {best}?"))
}
