//! Simulates dynamic partitions. They are made with the table, and never later: a real frontend
//! gets round to that only every ten minutes.

use jiff::{Span, civil::Date};

use super::{
    Outcome,
    cluster::{Database, Site},
    partitions::Bounds,
    properties, require,
    show::{Cell, NULL, result, row},
    sql::Properties,
    table::Table,
};
use crate::doris::Reply;

pub const PREFIX: &str = "dynamic_partition.";
const NO_START: &str = "-2147483648";

/// The settings in the order shown, with their defaults. Those that have none are required or
/// worked out.
const SETTINGS: [(&str, Option<&str>); 15] = [
    ("enable", Some("true")),
    ("time_unit", None),
    ("time_zone", Some("Etc/UTC")),
    ("start", Some(NO_START)),
    ("end", None),
    ("prefix", None),
    ("replication_allocation", None),
    ("buckets", None),
    ("create_history_partition", Some("false")),
    ("history_partition_num", Some("-1")),
    ("hot_partition_num", Some("0")),
    ("reserved_history_periods", Some("NULL")),
    ("storage_policy", Some("")),
    ("start_day_of_week", Some("1")),
    ("start_day_of_month", Some("1")),
];

/// Answers SHOW DYNAMIC PARTITION TABLES.
pub fn list(database: &Database) -> Reply {
    let rows = database.tables.iter().filter(|table| table.has_dynamic_settings()).map(|table| {
        let settings = ["start", "end", "prefix", "buckets"].map(|name| table.dynamic(name).cell());
        let which = row![table.name, table.is_dynamic(), table.time_unit()];
        let replicas = row![table.replication, properties::allocation(table.replication), NULL];
        let times = row![table.dynamic_changed, table.dynamic_scheduled];
        [which, settings.to_vec(), replicas, times, row!["NORMAL", NULL, NULL, "NULL"]].concat()
    });
    let header = "TableName Enable TimeUnit Start End Prefix Buckets ReplicationNum \
                  ReplicaAllocation StartOf LastUpdateTime LastSchedulerTime State \
                  LastCreatePartitionMsg LastDropPartitionMsg ReservedHistoryPeriods";
    result(header, rows)
}

impl Table {
    fn dynamic(&self, setting: &str) -> Option<&str> {
        let default = SETTINGS.iter().find(|(name, _)| *name == setting).and_then(|known| known.1);
        self.properties.get(&format!("{PREFIX}{setting}")).map(String::as_str).or(default)
    }

    fn dynamic_number(&self, setting: &str) -> Outcome<i64> {
        let text = self.dynamic(setting).unwrap_or_default();
        text.parse().map_err(|_| format!("Invalid dynamic partition {setting} {text}"))
    }

    fn time_unit(&self) -> Option<String> {
        self.dynamic("time_unit").map(str::to_uppercase)
    }

    /// Whether the table has dynamic partition settings, enabled or not.
    pub fn has_dynamic_settings(&self) -> bool {
        self.time_unit().is_some()
    }

    pub fn is_dynamic(&self) -> bool {
        self.has_dynamic_settings() && self.dynamic("enable") == Some("true")
    }

    /// Checks that these settings are enough to start from.
    pub fn check_first_dynamic_settings(&self, settings: &Properties) -> Outcome {
        require!(
            self.partitioning.as_ref().is_some_and(|by| !by.is_list && by.columns.len() == 1),
            "Dynamic partition only support single-column range partition"
        );
        for name in ["time_unit", "prefix", "end"] {
            let key = format!("{PREFIX}{name}");
            require!(settings.contains_key(&key), "Must assign {key} properties");
        }
        Ok(())
    }

    pub fn set_dynamic(&mut self, settings: &Properties) -> Outcome {
        for (key, value) in settings {
            let name = key.trim_start_matches(PREFIX);
            let (name, value) = match properties::replication(name, value) {
                Some(count) => ("replication_allocation", properties::allocation(count?)),
                None if name == "enable" => (name, value.to_lowercase()),
                None => (name, value.clone()),
            };
            let is_known = SETTINGS.iter().any(|(known, _)| *known == name);
            require!(is_known, "Invalid dynamic partition properties: {key}");
            self.properties.insert(format!("{PREFIX}{name}"), value);
        }
        let buckets = self.distribution.buckets.to_string();
        self.properties.entry(format!("{PREFIX}buckets")).or_insert(buckets);
        let unit = self.time_unit().unwrap_or_default();
        require!(
            ["HOUR", "DAY", "WEEK", "MONTH", "YEAR"].contains(&unit.as_str()),
            "Unsupported time unit {unit}. Expect HOUR/DAY/WEEK/MONTH/YEAR."
        );
        ["start", "end", "buckets"].iter().try_for_each(|name| self.dynamic_number(name).map(drop))
    }

    pub fn shown_dynamic_settings(&self) -> Vec<(String, String)> {
        let Some(unit) = self.time_unit() else { return Vec::new() };
        let applies = |name: &str| {
            name.strip_prefix("start_day_of_").is_none_or(|of| of.eq_ignore_ascii_case(&unit))
        };
        let table_wide = properties::allocation(self.replication);
        let names = SETTINGS.iter().map(|(name, _)| *name).filter(|name| applies(name));
        let pair =
            |name| (format!("{PREFIX}{name}"), self.dynamic(name).unwrap_or(&table_wide).into());
        names.map(pair).collect()
    }

    pub fn make_dynamic_partitions(&mut self, site: &mut Site) -> Outcome {
        self.dynamic_scheduled = Some(site.now);
        let today = site.now.date();
        let one = Span::new();
        let into_week = Span::new().days(today.weekday().to_monday_zero_offset());
        let midnight = |day: Date| day.at(0, 0, 0, 0);
        let (current, step, format) = match self.time_unit().as_deref() {
            Some("HOUR") => (today.at(site.now.hour(), 0, 0, 0), one.hours(1), "%Y%m%d%H"),
            Some("DAY") => (midnight(today), one.days(1), "%Y%m%d"),
            Some("WEEK") => (midnight(today - into_week), one.weeks(1), "%G_%V"),
            Some("MONTH") => (midnight(today.first_of_month()), one.months(1), "%Y%m"),
            _ => (midnight(today.first_of_year()), one.years(1), "%Y"),
        };
        let start = self.dynamic_number("start")?;
        let history = self.dynamic_number("history_partition_num")?;
        let first = match self.dynamic("create_history_partition") {
            Some("true") if history > 0 => start.max(-history),
            Some("true") => start,
            _ => 0,
        };
        let offsets = first..=self.dynamic_number("end")?;
        let count = offsets.end() - first + 1;
        require!(count <= 500, "Too many dynamic partitions: {count}. Limit: 500");
        let own = self.dynamic("replication_allocation");
        let own = own.and_then(|text| properties::replication("replication_allocation", text));
        let shape =
            (self.dynamic_number("buckets")? as usize, own.unwrap_or(Ok(self.replication))?);
        for offset in offsets {
            let [low, high] = [offset, offset + 1].map(|offset| current + step * offset);
            let name =
                format!("{}{}", self.dynamic("prefix").unwrap_or_default(), low.strftime(format));
            let bounds = Bounds::Between(vec![low.to_string()], vec![high.to_string()]);
            // A dynamic partition that clashes with a declared partition is left out.
            self.add_partition(&name, &bounds, shape, site).ok();
        }
        Ok(())
    }
}
