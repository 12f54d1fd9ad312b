//! Models partitions: their values, and where their replicas are.

use std::collections::BTreeMap;

use jiff::civil::DateTime;

use super::{
    Outcome,
    cluster::{BACKENDS, Site},
    require,
    table::Table,
    types::Type,
};

pub const MAXVALUE: &str = "MAXVALUE";

/// One value for each partition column.
type Key = Vec<String>;

#[derive(Clone)]
pub struct Partitioning {
    pub is_list: bool,
    pub is_auto: bool,
    pub columns: Vec<String>,
    /// The unit of `date_trunc`.
    pub unit: Option<String>,
}

#[derive(Clone)]
pub enum Bounds {
    /// The one partition of a table without partitioning.
    Everything,
    /// This form occurs only in statements. The catalog works out where the range starts.
    Below(Key),
    Between(Key, Key),
    Among(Vec<Key>),
}

#[derive(Clone)]
pub struct Partition {
    pub id: i64,
    pub name: String,
    pub bounds: Bounds,
    pub buckets: usize,
    pub replication: usize,
    /// Where each of the partition's tablets has a replica.
    pub backends: Vec<usize>,
    /// The tablet ids, by layout. The ids that follow a tablet's own are those of its replicas.
    pub tablets: BTreeMap<i64, Vec<i64>>,
    pub changed: DateTime,
}

impl Partition {
    pub fn make_tablets(&mut self, layout: i64, site: &mut Site) {
        let tablet = |_| [(); BACKENDS + 1].map(|()| site.next_id())[0];
        self.tablets.entry(layout).or_insert_with(|| (0..self.buckets).map(tablet).collect());
    }

    /// The column of the tablet health report that the partition's tablets are in.
    pub fn problem(&self, site: &Site) -> Option<&'static str> {
        match self.backends.iter().filter(|backend| site.is_alive[**backend]).count() {
            0 => Some("UnrecoverableTablets"),
            live if live < self.replication => Some("ReplicaMissingTablets"),
            _ if self.backends.len() > self.replication => Some("RedundantTablets"),
            _ => None,
        }
    }

    /// Adds or removes replicas to match `replication`. A replica on a dead backend is not
    /// replaced.
    pub fn repair_replicas(&mut self, site: &Site) {
        let free: Vec<usize> =
            site.live_backends().filter(|b| !self.backends.contains(b)).collect();
        self.backends.extend(free);
        self.backends.truncate(self.replication);
    }
}

impl Bounds {
    fn start(&self) -> &[String] {
        match self {
            Self::Between(low, _) => low,
            Self::Among(keys) => &keys[0],
            Self::Everything | Self::Below(_) => &[],
        }
    }

    /// Returns the Range column of SHOW PARTITIONS.
    pub fn range(&self, types: &[Type]) -> String {
        let names = types.iter().map(Type::primitive).collect::<Vec<_>>().join(", ");
        let key = |key: &Key| format!("types: [{names}]; keys: [{}]; ", key.join(", "));
        match self {
            Self::Between(low, high) => format!("[{}..{})", key(low), key(high)),
            Self::Among(keys) => {
                format!("[{}]", keys.iter().map(key).collect::<Vec<_>>().join(", "))
            }
            Self::Everything | Self::Below(_) => String::new(),
        }
    }

    /// What follows VALUES in SHOW CREATE TABLE.
    pub fn definition(&self, types: &[Type]) -> String {
        let value = |(text, kind): (&String, &Type)| match text.as_str() {
            MAXVALUE => text.clone(),
            _ if kind.is_date() => format!("'{text}'"),
            _ => format!("\"{text}\""),
        };
        let key = |key: &Key| key.iter().zip(types).map(value).collect::<Vec<_>>().join(", ");
        let item = |item| if types.len() > 1 { format!("({})", key(item)) } else { key(item) };
        match self {
            Self::Between(low, high) => format!("[({}), ({}))", key(low), key(high)),
            Self::Among(keys) => {
                format!("IN ({})", keys.iter().map(item).collect::<Vec<_>>().join(","))
            }
            Self::Everything | Self::Below(_) => String::new(),
        }
    }
}

/// Sorts integers by value, other values as text, and MAXVALUE last.
fn order(key: &[String]) -> Vec<(bool, Option<i128>, String)> {
    key.iter().map(|text| (text == MAXVALUE, text.parse().ok(), text.clone())).collect()
}

fn least(kind: &Type) -> String {
    match (kind, kind.integer_rank()) {
        (_, Some(rank)) => (i128::MIN >> (128 - (8 << rank))).to_string(),
        (Type::Time(_, 0), _) => "0000-01-01 00:00:00".into(),
        (Type::Time(_, scale), _) => format!("0000-01-01 00:00:00.{}", "0".repeat(*scale as usize)),
        _ => "0000-01-01".into(),
    }
}

/// Spells each value as its type does, and fills a short key with the least values.
fn complete(key: &[String], types: &[Type]) -> Outcome<Key> {
    require!(
        key.len() <= types.len(),
        "Partition values number is more than partition column number"
    );
    let value = |(at, kind): (usize, &Type)| {
        let Some(text) = key.get(at) else { return Ok(least(kind)) };
        let time =
            || text.parse::<DateTime>().map_err(|_| format!("date literal [{text}] is invalid"));
        Ok(match kind {
            _ if text == MAXVALUE || kind.is_text() => text.clone(),
            Type::Time(..) => time()?.strftime("%F %T").to_string(),
            Type::Plain("date") => time()?.date().to_string(),
            _ if kind.integer_rank().is_some() => {
                let number = text.parse::<i128>();
                number.map_err(|_| format!("Invalid number format: {text}"))?.to_string()
            }
            _ => text.clone(),
        })
    };
    types.iter().enumerate().map(value).collect()
}

impl Table {
    pub fn partition_types(&self) -> Vec<Type> {
        let columns = self.partition_columns().iter().filter_map(|name| self.column(name));
        columns.map(|column| column.kind.clone()).collect()
    }

    pub fn partition(&self, name: &str) -> Option<usize> {
        self.partitions.iter().position(|partition| partition.name.eq_ignore_ascii_case(name))
    }

    /// Adds a partition with that many buckets and replicas.
    pub fn add_partition(
        &mut self,
        name: &str,
        bounds: &Bounds,
        (buckets, replication): (usize, usize),
        site: &mut Site,
    ) -> Outcome {
        require!(self.partition(name).is_none(), "Duplicate partition name {name}");
        let bounds = match &self.partitioning {
            None => Bounds::Everything,
            Some(partitioning) if partitioning.is_list => self.fit_list(bounds)?,
            Some(_) => self.fit_range(bounds)?,
        };
        let backends = site.place(replication)?;
        let id = site.next_id();
        let name = name.into();
        let tablets = BTreeMap::new();
        let changed = site.now;
        self.insert_partition(Partition {
            id,
            name,
            bounds,
            buckets,
            replication,
            backends,
            tablets,
            changed,
        });
        Ok(())
    }

    pub fn insert_partition(&mut self, partition: Partition) {
        self.partitions.push(partition);
        self.partitions.sort_by_key(|partition| order(partition.bounds.start()));
    }

    fn fit_range(&self, bounds: &Bounds) -> Outcome<Bounds> {
        let types = self.partition_types();
        let ranges = self.partitions.iter().filter_map(|partition| match &partition.bounds {
            Bounds::Between(low, high) => Some((low, high, &partition.bounds)),
            _ => None,
        });
        let (low, high) = match bounds {
            Bounds::Between(low, high) => (complete(low, &types)?, complete(high, &types)?),
            Bounds::Below(high) => {
                let high = complete(high, &types)?;
                let before =
                    ranges.clone().map(|range| range.1).rfind(|end| order(end) < order(&high));
                (complete(before.map_or(&[], |end| end), &types)?, high)
            }
            _ => {
                let forms = r#"'VALUES [LESS THAN or [("xxx" ,...), ("xxx", ...))]'"#;
                return Err(format!("Range partition expected {forms}"));
            }
        };
        let (start, end) = (order(&low), order(&high));
        require!(start < end, "The lower values must smaller than upper values");
        let new = Bounds::Between(low, high);
        for (low, high, old) in ranges {
            require!(
                order(high) <= start || end <= order(low),
                "Range {} is intersected with range: {}",
                new.range(&types),
                old.range(&types)
            );
        }
        Ok(new)
    }

    fn fit_list(&self, bounds: &Bounds) -> Outcome<Bounds> {
        let Bounds::Among(keys) = bounds else {
            return Err(r#"List partition expected 'VALUES [IN or (("xxx", "xxx"), ...)]'"#.into());
        };
        let types = self.partition_types();
        let keys = keys.iter().map(|key| complete(key, &types)).collect::<Outcome<Vec<_>>>()?;
        let quoted = |key: &Key| format!("(\"{}\")", key.join("\", \""));
        let all = |keys: &[Key]| keys.iter().map(quoted).collect::<Vec<_>>().join(",");
        for partition in &self.partitions {
            if let Bounds::Among(taken) = &partition.bounds
                && let Some(key) = keys.iter().find(|key| taken.contains(key))
            {
                return Err(format!(
                    "Invalid list value format: errCode = 2, detailMessage = The partition key[{}] \
                     in partition item[{}] is conflict with current partitionKeys[({})]",
                    quoted(key),
                    all(&keys).replace('"', "'"),
                    all(taken)
                ));
            }
        }
        Ok(Bounds::Among(keys))
    }
}
