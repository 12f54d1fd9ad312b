//! What a frontend says about itself, and what the Engine's user may do there.

use std::{collections::BTreeMap, time::Duration};

use jiff::tz::TimeZone;

use crate::engine::doris::dialect::{
    known_properties::{COMPRESSIONS, INDEX_FORMATS},
    release::{NameCase, Release, Version},
    schedule,
};

pub const VARIABLES: [&str; 4] =
    ["version_comment", "time_zone", "lower_case_table_names", ALL_CONNECTIONS];
/// Releases 2.1 and 3.0 list the connections of other frontends only if this variable is set.
pub const ALL_CONNECTIONS: &str = "show_all_fe_connection";
/// Only a user with ADMIN may read these.
pub const SETTINGS: [&str; 3] =
    ["default_compression_type", "inverted_index_storage_format", "catalog_trash_expire_second"];

#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    pub version: String,
    pub release: Release,
    /// The cluster id tells a table from one with the same id in another cluster.
    pub cluster_id: Option<i64>,
    pub is_admin: bool,
    /// The time zone in which the connection is shown times, unless it is not known here.
    pub time_zone: Option<TimeZone>,
}

impl Capabilities {
    /// `values` has those of the [`VARIABLES`] and [`SETTINGS`] that could be read.
    pub fn new(values: &BTreeMap<&str, String>, cluster_id: Option<i64>, is_admin: bool) -> Self {
        let [version, zone, name_case, _] =
            VARIABLES.map(|name| values.get(name).map_or("", String::as_str));
        let [compression, index_format, recycle_time] =
            SETTINGS.map(|name| values.get(name).map_or("", String::as_str));
        let version = version.rsplit_once("doris-").map_or(version, |(_, number)| number);
        let known = |words: &[&'static str], given: &str| {
            words.iter().copied().find(|word| word.eq_ignore_ascii_case(given))
        };
        let release = Release {
            version: Version::parse(version),
            is_cloud: version.contains("(Cloud Mode)"),
            name_case: match name_case {
                "1" => NameCase::Lower,
                "2" => NameCase::Kept,
                _ => NameCase::Exact,
            },
            compression: known(&COMPRESSIONS, compression),
            index_format: known(&INDEX_FORMATS, index_format),
            recycle_time: recycle_time.parse().ok().map(Duration::from_secs),
        };
        let version = format!("Doris {version:.200}");
        Self { version, release, cluster_id, is_admin, time_zone: schedule::time_zone(zone) }
    }
}

/// No cluster of release 4.1 or in cloud mode has been run. Their texts are from Doris's source.
#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        engine::doris::DorisDialect,
        plan::{fixtures, statements},
        schema::{Definition, Dialect},
    };

    const CLOUD: &str = "Doris version doris-3.0.3-rc04-62a58bff4c (Cloud Mode)";

    fn dialect(version_comment: &str) -> DorisDialect {
        let values = BTreeMap::from([("version_comment", version_comment.into())]);
        DorisDialect(Capabilities::new(&values, None, true).release)
    }

    fn spec(more: Value) -> Value {
        let columns = json!([{"name": "k", "type": "INT"}, {"name": "v", "type": "INT"}]);
        fixtures::merged(json!({"columns": columns, "primaryKey": ["k"]}), &more)
    }

    fn creation(version_comment: &str, more: Value) -> Result<String, String> {
        let (dialect, table) = (dialect(version_comment), fixtures::table(&spec(more)));
        let declared = table.declaration(&dialect).map_err(|it| it.to_string())?;
        dialect.vet(&declared, &Definition::default()).map_err(|it| it.to_string())?;
        dialect.creation(&table.path(), &declared.definition)
    }

    #[test]
    fn a_cluster_key_has_the_words_of_its_release() {
        let sorted = |version| creation(version, json!({"clusterKey": ["v"]})).unwrap();
        assert!(sorted("doris version doris-4.0.3-rc03-e9096296b8").contains("CLUSTER BY (`v`)"));
        assert!(sorted("doris version doris-4.1.0-rc01-0000000000").contains("ORDER BY (`v`)"));
    }

    #[test]
    fn cloud_mode_refuses_what_it_lacks_by_name_and_takes_the_rest() {
        assert!(creation(CLOUD, json!({"properties": {"file_cache_ttl_seconds": 60}})).is_ok());
        for (more, name) in [
            (json!({"replicas": 3}), "replicas"),
            (json!({"properties": {"storage_medium": "ssd"}}), "storage_medium"),
        ] {
            let why = creation(CLOUD, more).unwrap_err();
            assert!(why.contains("Doris 3.0.3 in cloud mode") && why.contains(name), "{why}");
        }
        let dialect = &dialect(CLOUD);
        let live = fixtures::created(&spec(json!({})), dialect);
        let plan =
            |changes| statements::plan(&fixtures::changes(changes, dialect), "d", &live, dialect);
        assert!(plan(json!([{"setReplicas": 2}])).unwrap_err().contains("in cloud mode"));
        let lines = plan(json!([{"addIndex": {"name": "i", "columns": ["v"]}}])).unwrap().lines;
        let sent = Vec::from_iter(lines.into_iter().filter_map(|line| line.effect));
        assert!(sent.len() == 1 && sent[0].statement.contains("ADD INDEX"), "{sent:?}");
    }
}
