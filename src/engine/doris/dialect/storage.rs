//! The replicas and the storage of each partition, which it has of its own or takes from its table.

use std::collections::{BTreeMap, HashMap};

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::{
    properties,
    properties::{ALLOCATION, DYNAMIC_ALLOCATION, same_value},
};
use crate::{
    api::MAX_PARTITIONS_IN_CHANGE,
    schema::{Bounds, Buckets, Change, Definition, PartitionDefinition},
};

type Properties = BTreeMap<String, String>;

pub const COOLDOWN: &str = "storage_cooldown_time";
pub const MEDIUM: &str = "storage_medium";
/// These are a partition's properties, each with the column of SHOW PARTITIONS that has it.
pub const PROPERTIES: [(&str, &str); 5] = [
    ("mutable", "IsMutable"),
    (ALLOCATION, "ReplicaAllocation"),
    (COOLDOWN, "CooldownTime"),
    (MEDIUM, "StorageMedium"),
    ("storage_policy", "RemoteStoragePolicy"),
];

pub fn check(replicas: Option<u32>, given: &Properties) -> Result<(), String> {
    let keys = PROPERTIES.map(|(key, _)| key);
    match given.keys().find(|key| !keys.contains(&key.as_str())) {
        Some(key) => {
            Err(format!("{key:?} is none of its properties, which are {}", keys.join(", ")))
        }
        None if replicas.is_some() && given.contains_key(ALLOCATION) => {
            Err(format!("give either replicas or {ALLOCATION}"))
        }
        None => given.get(COOLDOWN).map_or(Ok(()), |time| check_cooldown(time, given)),
    }
}

fn check_cooldown(time: &str, given: &Properties) -> Result<(), String> {
    if DateTime::strptime("%F %T", time).is_err() {
        Err(format!("write {COOLDOWN} in the form 2026-01-31 12:00:00"))
    } else if given.get(MEDIUM).is_some_and(|it| !it.eq_ignore_ascii_case("ssd")) {
        Err(format!("{COOLDOWN} needs the {MEDIUM} SSD"))
    } else {
        Ok(())
    }
}

/// Doris ignores a cooldown time, unless the same statement names the medium SSD.
pub fn completed(given: &Properties) -> Properties {
    let mut all = given.clone();
    if all.contains_key(COOLDOWN) {
        all.entry(MEDIUM.into()).or_insert("SSD".into());
    }
    all
}

/// At its cooldown time a partition moves to HDD by itself, and Doris refuses that time from then
/// on. The frontend's time zone is not known, so a partition that `exists` is left alone once the
/// time has come anywhere, and a new one gets the settings until it has come everywhere.
pub fn leave_out_past_cooldown(partition: &mut PartitionDefinition, exists: bool, now: Timestamp) {
    let now = Offset::constant(if exists { 14 } else { -12 }).to_datetime(now);
    let time = partition.properties.get(COOLDOWN).and_then(|it| it.parse::<DateTime>().ok());
    if time.is_some_and(|time| time <= now) {
        partition.properties.retain(|key, _| key != COOLDOWN && key != MEDIUM);
    }
}

fn has_own_replicas(partition: &PartitionDefinition) -> bool {
    partition.replicas.is_some() || partition.properties.contains_key(ALLOCATION)
}

/// Adjusts the declared table, so that a new number of replicas reaches the partitions that follow
/// the table, among them those that are yet to be made, and no others.
pub fn align(declared: &mut Definition, live: &Definition) {
    let has_exceptions = declared.properties.contains_key(DYNAMIC_ALLOCATION)
        || declared.partitions.iter().any(has_own_replicas);
    if properties::names_other_tags(&live.properties) && declared.replicas.is_some() {
        return;
    }
    let by_count = declared.replicas.map(properties::allocation);
    let Some(wanted) = declared.properties.get(ALLOCATION).cloned().or(by_count) else { return };
    if properties::is_dynamic(&live.properties) && live.properties.contains_key(DYNAMIC_ALLOCATION)
    {
        declared.properties.entry(DYNAMIC_ALLOCATION.into()).or_insert(wanted.clone());
    }
    if has_exceptions && live.replicas.is_some() && declared.replicas != live.replicas {
        declared.replicas = None;
        declared.properties.insert(ALLOCATION.into(), wanted);
    }
}

/// Returns one change for each group of partitions that differ from the spec in the same way.
pub fn changes(declared: &Definition, live: &Definition) -> Vec<Change> {
    let own: HashMap<&String, _> = declared.partitions.iter().map(|it| (&it.name, it)).collect();
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for partition in &live.partitions {
        let (mut replicas, mut set) =
            wanted(partition, own.get(&partition.name).copied(), declared, live);
        replicas.take_if(|count| partition.replicas.is_none_or(|actual| actual == *count));
        let cooldown = set.get_key_value(COOLDOWN).map(|(key, time)| (key.clone(), time.clone()));
        set.retain(|key, value| {
            partition.properties.get(key).is_some_and(|actual| !same_value(key, actual, value))
        });
        // A medium without a time would end the cooldown.
        set.extend(cooldown.filter(|_| set.contains_key(MEDIUM)));
        if replicas.is_some() || !set.is_empty() {
            groups.entry((replicas, set)).or_default().push(partition.name.clone());
        }
    }
    let mut changes = Vec::new();
    for ((replicas, properties), names) in groups {
        changes.extend(names.chunks(MAX_PARTITIONS_IN_CHANGE).map(|names| {
            Change::ModifyPartitions {
                names: names.to_vec(),
                replicas,
                properties: properties.clone(),
            }
        }));
    }
    changes
}

/// Returns what the spec asks of a live partition, but for what a change of the table will give it.
fn wanted(
    partition: &PartitionDefinition,
    own: Option<&PartitionDefinition>,
    declared: &Definition,
    live: &Definition,
) -> (Option<u32>, Properties) {
    let mut set = own.map(|own| own.properties.clone()).unwrap_or_default();
    if let Some(own) = own.filter(|own| has_own_replicas(own)) {
        return (own.replicas, set);
    }
    let of_schedule = declared
        .properties
        .get(DYNAMIC_ALLOCATION)
        .filter(|_| own.is_none() && is_by_schedule(partition, live));
    let of_table = declared.properties.get(ALLOCATION).filter(|wanted| {
        live.is_partitioned()
            || live.properties.get(ALLOCATION).is_some_and(|it| same_value(ALLOCATION, it, wanted))
    });
    match of_schedule.or(of_table) {
        _ if declared.replicas.is_some() && declared.replicas != live.replicas => {}
        Some(allocation) => _ = set.insert(ALLOCATION.into(), allocation.clone()),
        None => return (declared.replicas, set),
    }
    (None, set)
}

/// Whether the partition is named after its start, with this prefix.
fn is_named_by_time(partition: &PartitionDefinition, prefix: &str) -> bool {
    let Bounds::Range { from, .. } = &partition.bounds else { return false };
    let start = from.concat().replace(['-', ' ', ':'], "");
    let Some(time) = partition.name.strip_prefix(prefix).filter(|time| time.len() >= 4) else {
        return false;
    };
    let is_week = time.split_once('_').is_some_and(|(_, week)| week.len() == 2) && time.len() == 7;
    is_week || format!("{start:0<14}").starts_with(time)
}

fn is_by_schedule(partition: &PartitionDefinition, table: &Definition) -> bool {
    let prefix = table.properties.get("dynamic_partition.prefix");
    properties::is_dynamic(&table.properties)
        && !partition.is_initial
        && prefix.is_some_and(|it| is_named_by_time(partition, it))
}

/// Doris names a partition that it makes for a row after the row's value.
fn is_by_write(partition: &PartitionDefinition, table: &Definition) -> bool {
    let is_named_by_value = match &partition.bounds {
        Bounds::List(rows) => match &rows[..] {
            [row] => {
                let value = row.first().map_or("", String::as_str);
                let start = String::from_iter(
                    value.chars().take_while(char::is_ascii_alphanumeric).take(8),
                );
                partition.name.starts_with(&format!("p{start}"))
            }
            _ => false,
        },
        _ => is_named_by_time(partition, "p") && partition.name.len() == "p20260131120000".len(),
    };
    table.partition_scheme.on_write && is_named_by_value
}

/// Returns the partitions that a spec must name to describe `live`, each with only what it does not
/// take from the table. Those that Doris has made are left out, unless someone has changed them.
pub fn to_declare(live: &Definition) -> Vec<PartitionDefinition> {
    let declare = |partition: &PartitionDefinition| {
        let is_by_schedule = is_by_schedule(partition, live);
        let is_on_hdd = partition.properties.get(MEDIUM).is_some_and(|it| it == "HDD");
        let inherits = |key: &str, value: &str| {
            let of_table = live.properties.get(key).map(String::as_str);
            match key {
                "mutable" => value != "false",
                COOLDOWN => value.starts_with("9999-") || is_on_hdd,
                "storage_policy" => value.is_empty() || of_table == Some(value),
                _ => value.is_empty() || of_table.is_none_or(|it| same_value(key, it, value)),
            }
        };
        let allocation = partition.properties.get(ALLOCATION).map_or("", String::as_str);
        let is_as_made =
            inherits(if is_by_schedule { DYNAMIC_ALLOCATION } else { ALLOCATION }, allocation);
        if is_as_made && !partition.is_initial && (is_by_schedule || is_by_write(partition, live)) {
            return None;
        }
        let mut own = PartitionDefinition {
            id: None,
            is_initial: false,
            replicas: None,
            ..partition.clone()
        };
        own.properties.retain(|key, value| !inherits(key, value));
        own.buckets.take_if(|count| {
            [Some(Buckets::Auto), Some(Buckets::Count(*count))].contains(&live.buckets)
        });
        if !properties::names_other_tags(&own.properties)
            && own.properties.remove(ALLOCATION).is_some()
        {
            own.replicas = partition.replicas;
        }
        Some(own)
    };
    live.partitions.iter().filter(|_| live.is_partitioned()).filter_map(declare).collect()
}
