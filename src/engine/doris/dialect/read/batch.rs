//! Reads `FROM (...) TO (...) INTERVAL n [unit]`, which stands for a series of partitions.

use super::literals;
use crate::{
    schema::{
        Definition, PartitionDefinition,
        series::{MAX_PARTITIONS, PREFIX, Series},
    },
    sql::{Cursor, Parsed, SqlError},
};

pub struct Batch {
    at: usize,
    series: Series,
}

pub fn read(sql: &mut Cursor<'_>) -> Parsed<Batch> {
    let at = sql.offset();
    let mut bound = |word| {
        sql.require(word)?;
        sql.expect('(')?;
        let value = literals::bound(sql)?;
        sql.expect(')').map(|()| value)
    };
    let from = bound("FROM")?;
    let to = bound("TO")?;
    sql.require("INTERVAL")?;
    let step = sql.number("interval", 1..=u32::MAX)?;
    let unit = sql.one_of(&["HOUR", "DAY", "WEEK", "MONTH", "YEAR"]).map(String::from);
    Ok(Batch { at, series: Series { from, to, step, unit, prefix: PREFIX.into() } })
}

impl Batch {
    pub fn partitions(mut self, table: &Definition) -> Parsed<Vec<PartitionDefinition>> {
        let shifts = |key: &String| key.starts_with("dynamic_partition.start_day_of_");
        if table.properties.keys().any(shifts) {
            let problem =
                "list these partitions, since dynamic_partition.start_day_of_* moves them";
            return Err(SqlError::new(self.at, problem));
        }
        if let Some(prefix) = table.properties.get("dynamic_partition.prefix")
            && self.series.unit.is_some()
        {
            self.series.prefix.clone_from(prefix);
        }
        let room = MAX_PARTITIONS.saturating_sub(table.partitions.len());
        self.series.partitions(room).map_err(|problem| SqlError::new(self.at, problem))
    }
}
