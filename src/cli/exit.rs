//! The exit codes of the commands.

/// The codes follow `kubectl diff`: 1 means that the command worked and found something, and 2 that
/// it failed.
#[derive(Clone, Copy)]
pub enum Exit {
    Fine = 0,
    Found = 1,
    Error = 2,
}

impl Exit {
    pub fn finding(has_found: bool) -> Self {
        if has_found { Self::Found } else { Self::Fine }
    }
}
