//! How a command ends.

/// The exit codes, as those of `kubectl diff`.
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
