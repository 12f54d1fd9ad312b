//! A series of range partitions of equal width, named as Doris names those of
//! `FROM (...) TO (...) INTERVAL n [unit]`.

use jiff::{Span, civil::DateTime};

use super::definition::{Bounds, PartitionDefinition};

/// A Table holds no more partitions than this.
pub const MAX_PARTITIONS: usize = 10_000;
/// A stock frontend begins the name of each partition so.
pub const PREFIX: &str = "p_";

pub struct Series {
    pub from: String,
    pub to: String,
    pub step: u32,
    /// The unit is in upper case. A series of numbers has none.
    pub unit: Option<String>,
    pub prefix: String,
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

impl Series {
    /// Fails if the series has more than `room` partitions.
    pub fn partitions(&self, room: usize) -> Result<Vec<PartitionDefinition>, String> {
        let partitions = match &self.unit {
            None => self.of_numbers(room),
            Some(unit) => self.of_times(unit, room),
        };
        match partitions.filter(|partitions| !partitions.is_empty()) {
            None => Err("these bounds do not go with this interval".into()),
            Some(partitions) if partitions.len() > room => {
                Err(format!("a Table holds at most {MAX_PARTITIONS} partitions"))
            }
            Some(partitions) => Ok(partitions),
        }
    }

    /// Stops one partition past `room`, as does [`Self::of_times`].
    fn of_numbers(&self, room: usize) -> Option<Vec<PartitionDefinition>> {
        let end: i64 = self.to.parse().ok()?;
        let starts = (self.from.parse().ok()?..end).step_by(self.step.max(1) as usize);
        let partition = |from: i64| {
            let to = from.saturating_add(self.step.into()).min(end);
            range(format!("{}{from}_{to}", self.prefix), from.to_string(), to.to_string())
        };
        Some(starts.take(room + 1).map(partition).collect())
    }

    fn of_times(&self, unit: &str, room: usize) -> Option<Vec<PartitionDefinition>> {
        let end = time(&self.to)?;
        let mut from = time(&self.from)?;
        let mut partitions = Vec::new();
        while from < end && partitions.len() <= room {
            let (name, to) = self.period(from, unit)?;
            // Doris lets only a period of days run past the end.
            let to = if unit == "DAY" { to } else { to.min(end) };
            let spell = |time: DateTime| {
                let is_date = unit != "HOUR" && time == time.start_of_day();
                time.strftime(if is_date { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
            };
            partitions.push(range(format!("{}{name}", self.prefix), spell(from), spell(to)));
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
            "WEEK" => {
                // Weeks begin on Monday, and the first is the one that has 1 January.
                let before_first =
                    i16::from(from.first_of_year().weekday().to_monday_zero_offset());
                let week = (from.day_of_year() - 1 + before_first) / 7 + 1;
                let since_monday = Span::new().days(from.weekday().to_monday_zero_offset());
                let monday = from.checked_sub(since_monday).ok()?;
                (format!("{}_{week:02}", named("%Y")), monday, Span::new().try_weeks(step))
            }
            _ => return None,
        };
        Some((name, start.checked_add(length.ok()?).ok()?))
    }
}
