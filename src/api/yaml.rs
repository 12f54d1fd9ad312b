//! The only user of `serde_yaml`, which is no longer maintained and may have to be swapped.

use serde::Serialize;

/// One YAML stream with a document for each item.
pub fn documents(items: &[impl Serialize]) -> anyhow::Result<String> {
    items.iter().map(|item| Ok(format!("---\n{}", serde_yaml::to_string(item)?))).collect()
}
