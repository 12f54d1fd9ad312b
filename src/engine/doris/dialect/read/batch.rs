//! Expands `FROM (...) TO (...) INTERVAL n [unit]` into the partitions that Doris makes of it.

use jiff::{Span, civil::DateTime};

use super::literals;
use crate::{
    schema::{Bounds, Definition, PartitionDefinition},
    sql::{Cursor, Parsed, SqlError},
};

/// A stock frontend begins the name of each partition so.
const PREFIX: &str = "p_";
/// A Table holds no more partitions than this.
const MOST_PARTITIONS: usize = 10_000;

pub struct Batch {
    at: usize,
    from: String,
    to: String,
    step: u32,
    unit: Option<&'static str>,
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
    Ok(Batch { at, from, to, step, unit: sql.one_of(&["HOUR", "DAY", "WEEK", "MONTH", "YEAR"]) })
}

/// Reads a time from its fields, with or without marks between them. Those that are left out are
/// at their first value.
pub fn time(text: &str) -> Option<DateTime> {
    let fields: Vec<&str> = if text.contains('-') {
        text.split(['-', ' ', 'T', ':']).collect()
    } else {
        let ends = [0, 4, 6, 8, 10, 12, 14];
        let fields = ends.iter().zip(ends.iter().skip(1));
        let fields = fields.map_while(|(start, end)| text.get(*start..*end)).collect();
        ends.contains(&text.len()).then_some(fields)?
    };
    let (year, rest) =
        fields.split_first().filter(|(year, rest)| year.len() == 4 && rest.len() <= 5)?;
    let field = |index: usize, first: i8| rest.get(index).map_or(Some(first), |it| it.parse().ok());
    let year = year.parse().ok()?;
    DateTime::new(year, field(0, 1)?, field(1, 1)?, field(2, 0)?, field(3, 0)?, field(4, 0)?, 0)
        .ok()
}

fn range(name: String, from: String, to: String) -> PartitionDefinition {
    let bounds = Bounds::Range { from: vec![from], to: vec![to] };
    PartitionDefinition { name, bounds, ..PartitionDefinition::default() }
}

impl Batch {
    pub fn partitions(&self, table: &Definition) -> Parsed<Vec<PartitionDefinition>> {
        let error = |problem: &str| SqlError::new(self.at, problem);
        let shifts = |key: &String| key.starts_with("dynamic_partition.start_day_of_");
        if table.properties.keys().any(shifts) {
            return Err(error(
                "list these partitions, since dynamic_partition.start_day_of_* moves them",
            ));
        }
        let room = MOST_PARTITIONS.saturating_sub(table.partitions.len());
        let prefix =
            table.properties.get("dynamic_partition.prefix").map_or(PREFIX, String::as_str);
        let partitions = match self.unit {
            None => self.of_numbers(room),
            Some(unit) => self.of_times(unit, prefix, room),
        };
        match partitions.filter(|partitions| !partitions.is_empty()) {
            None => Err(error("these bounds do not go with this interval")),
            Some(partitions) if partitions.len() > room => {
                Err(error(&format!("a Table holds at most {MOST_PARTITIONS} partitions")))
            }
            Some(partitions) => Ok(partitions),
        }
    }

    /// Stops one partition past `room`, as does [`Self::of_times`].
    fn of_numbers(&self, room: usize) -> Option<Vec<PartitionDefinition>> {
        let end: i64 = self.to.parse().ok()?;
        let starts = (self.from.parse().ok()?..end).step_by(self.step as usize);
        let partition = |from: i64| {
            let to = from.saturating_add(self.step.into()).min(end);
            range(format!("{PREFIX}{from}_{to}"), from.to_string(), to.to_string())
        };
        Some(starts.take(room + 1).map(partition).collect())
    }

    fn of_times(&self, unit: &str, prefix: &str, room: usize) -> Option<Vec<PartitionDefinition>> {
        let end = time(&self.to)?;
        let mut from = time(&self.from)?;
        let mut partitions = Vec::new();
        while from < end && partitions.len() <= room {
            let (name, to) = self.period(from, unit)?;
            // Doris lets only a period of days run past the end.
            let to = if unit == "DAY" { to } else { to.min(end) };
            let spell = |time: DateTime| time.strftime("%Y-%m-%d %H:%M:%S").to_string();
            partitions.push(range(format!("{prefix}{name}"), spell(from), spell(to)));
            from = to;
        }
        Some(partitions)
    }

    /// Returns the name of the period that begins at `from`, and its end.
    fn period(&self, from: DateTime, unit: &str) -> Option<(String, DateTime)> {
        let named = |format| from.strftime(format).to_string();
        let step = self.step;
        let (name, start, length) = match unit {
            "HOUR" => (named("%Y%m%d%H"), from, Span::new().try_hours(step)),
            "DAY" => (named("%Y%m%d"), from, Span::new().try_days(step)),
            "MONTH" => (named("%Y%m"), from.first_of_month(), Span::new().try_months(step)),
            "YEAR" => (named("%Y"), from.first_of_year(), Span::new().try_years(step)),
            _ => {
                // Weeks begin on Monday, and the first is the one that has 1 January.
                let before_first =
                    i16::from(from.first_of_year().weekday().to_monday_zero_offset());
                let week = (from.day_of_year() - 1 + before_first) / 7 + 1;
                let since_monday = Span::new().days(from.weekday().to_monday_zero_offset());
                let monday = from.checked_sub(since_monday).ok()?;
                (format!("{}_{week:02}", named("%Y")), monday, Span::new().try_weeks(step))
            }
        };
        Some((name, start.checked_add(length.ok()?).ok()?))
    }
}
