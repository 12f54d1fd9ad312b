//! Moves the properties of a Doris statement into the fields that a Table has for them.

use super::super::{
    import,
    properties::{self, ALLOCATION, DYNAMIC, DYNAMIC_PREFIX, REPLICATION_NUM},
};
use crate::{
    schema::TableStatement,
    sql::{Parsed, SqlError},
};

const DYNAMIC_REPLICAS: &str = "dynamic_partition.replication_num";

pub fn take(statement: &mut TableStatement) -> Parsed<()> {
    take_replicas(statement)?;
    let given = &mut statement.declared.definition.properties;
    // Any of these properties turns dynamic partitions on, unless one turns them off.
    if given.keys().any(|key| key.starts_with(DYNAMIC_PREFIX)) {
        given.entry(DYNAMIC.into()).or_insert("true".into());
    }
    let is_idle = |key: &&String| properties::is_idle(key, given);
    for key in Vec::from_iter(given.keys().filter(is_idle).cloned()) {
        statement.leave_out_property(&key, "it has no effect on this table");
    }
    let declared = &mut statement.declared;
    declared.auto_partitioning = import::take_auto(&mut declared.definition);
    Ok(())
}

fn take_replicas(statement: &mut TableStatement) -> Parsed<()> {
    let mut take_count = |key: &str| {
        let at = statement.place_of_property(key);
        let value = statement.declared.definition.properties.remove(key);
        let count = value.map(|value| value.trim().parse::<u32>()).transpose();
        count.map_err(|_| SqlError::new(at, format!("{key} must be a number")))
    };
    let replicas = take_count(REPLICATION_NUM)?;
    let dynamic_replicas = take_count(DYNAMIC_REPLICAS)?;
    let table = &mut statement.declared.definition;
    if let Some(count) = dynamic_replicas {
        let key = format!("{DYNAMIC_PREFIX}{ALLOCATION}");
        table.properties.entry(key).or_insert(properties::allocation(count));
    }
    // Doris takes the number, if it is given beside an allocation.
    if replicas.is_some() {
        table.replicas = replicas;
        statement.leave_out_property(ALLOCATION, "replication_num overrides it");
    } else if !properties::names_other_tags(&table.properties)
        && let Some(count) = properties::replicas(&table.properties)
    {
        table.replicas = Some(count);
        table.properties.remove(ALLOCATION);
    }
    Ok(())
}
