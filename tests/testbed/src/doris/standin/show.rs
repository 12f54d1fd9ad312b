//! Builds the results that describe one table.

use jiff::civil::DateTime;

use super::{
    Outcome,
    cluster::{Database, Site},
    column::Column,
    describe,
    partitions::Partition,
    properties::allocation,
    sql::View,
    table::{Layout, Table},
};
use crate::doris::Reply;

pub type Cells = Vec<Option<String>>;

pub const NULL: Option<String> = None;
pub const NO_BYTES: &str = "0.000 ";

/// Anything that can be in a result, where all is text or NULL.
pub trait Cell {
    fn cell(&self) -> Option<String>;
}

macro_rules! text_cells {
    ($($kind:ty),+) => {$(
        impl Cell for $kind {
            fn cell(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}
text_cells!(&str, String, bool, i32, i64, u32, u64, usize);

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> Option<String> {
        self.as_ref()?.cell()
    }
}

impl Cell for DateTime {
    fn cell(&self) -> Option<String> {
        Some(self.strftime("%F %T").to_string())
    }
}

macro_rules! row {
    ($($value:expr),+ $(,)?) => { vec![$(($value).cell()),+] };
}
pub(super) use row;

/// `header` has the column names, separated by spaces.
pub fn result(header: &str, rows: impl IntoIterator<Item = Cells>) -> Reply {
    Reply::Rows(header.split(' ').map(Into::into).collect(), rows.into_iter().collect())
}

pub fn view(database: &Database, table: &Table, view: View, site: &Site) -> Outcome<Reply> {
    Ok(match view {
        View::Definition => {
            let header = vec!["Table".into(), "Create Table".into()];
            Reply::Rows(header, vec![row![table.name, describe::definition(table)]])
        }
        View::Columns => result(
            "Field Type Collation Null Key Default Extra Privileges Comment",
            table.columns().iter().map(|c| {
                let [null, key] = [c.is_nullable, c.is_key].map(|is| if is { "YES" } else { "NO" });
                let default = c.shown_default();
                let extra = c.aggregate.unwrap_or_default();
                row![c.name, c.kind.internal(), "", null, key, default, extra, "", c.comment]
            }),
        ),
        View::Description => result(
            "Field Type Null Key Default Extra",
            table
                .columns()
                .iter()
                .map(|c| [row![c.name, c.kind.shown()], traits(table, c, true)].concat()),
        ),
        View::Layouts => layouts(database, table),
        View::Indexes => result(
            "Table Non_unique Key_name Seq_in_index Column_name Collation Cardinality Sub_part \
             Packed Null Index_type Comment Properties",
            table.schema.indexes.iter().map(|index| {
                let which = row![table.name, "", index.name, "", index.column];
                let what = row![index.kind(), index.comment, index.shown_properties()];
                [which, vec!["".cell(); 5], what].concat()
            }),
        ),
        View::Partitions => partitions(table, &table.partitions),
        View::TemporaryPartitions => partitions(table, &table.temporary_partitions),
        View::Replicas(names) => {
            let places = table.choose(names, |name| format!("Partition does not exist: {name}"))?;
            replicas(table, &places, site)
        }
        View::Tablets(limit) => tablets(table, limit),
    })
}

/// Returns the cells Null, Key, Default and Extra of DESC.
fn traits(table: &Table, column: &Column, tells_increment: bool) -> Cells {
    let extra = [
        column.aggregate,
        table.schema.bloom_filter.contains(&column.name).then_some("BLOOM_FILTER"),
        (tells_increment && column.auto_increment.is_some()).then_some("AUTO_INCREMENT"),
    ];
    let extra = extra.into_iter().flatten().collect::<Vec<_>>().join(",");
    let null = if column.is_nullable { "Yes" } else { "No" };
    row![null, column.is_key, column.shown_default(), extra]
}

fn layouts(database: &Database, table: &Table) -> Reply {
    let unfinished = database.unfinished_layouts(table);
    let mut rows = Vec::new();
    for layout in table.schema.layouts.iter().chain(&unfinished) {
        rows.extend(layout.rollup.is_some().then(|| vec!["".cell(); 12]));
        let mut title = row![table.name_of(layout), table.model.label()];
        for column in &layout.columns {
            let field = row![column.name, column.kind.shown(), column.kind.internal()];
            rows.push([title, field, traits(table, column, false), row![true, "", ""]].concat());
            title = row!["", ""];
        }
    }
    let header = "IndexName IndexKeysType Field Type InternalType Null Key Default Extra Visible \
                  DefineExpr WhereClause";
    result(header, rows)
}

fn partitions(table: &Table, partitions: &[Partition]) -> Reply {
    let types = table.partition_types();
    let key = table.partition_columns().join(", ");
    let hashed = &table.distribution.columns;
    let spread = if hashed.is_empty() { "RANDOM".into() } else { hashed.join(", ") };
    let rows = partitions.iter().map(|p| {
        let place = row![p.id, p.name, 1, p.changed, "NORMAL", key, p.bounds.range(&types), spread];
        let storage =
            row![p.buckets, p.replication, "HDD", "9999-12-31 15:59:59", "", NULL, NO_BYTES];
        [place, storage, row![false, allocation(p.replication), true, true, NULL, 1, -1]].concat()
    });
    let header = "PartitionId PartitionName VisibleVersion VisibleVersionTime State PartitionKey \
                  Range DistributionKey Buckets ReplicationNum StorageMedium CooldownTime \
                  RemoteStoragePolicy LastConsistencyCheckTime DataSize IsInMemory \
                  ReplicaAllocation IsMutable SyncWithBaseTables UnsyncTables CommittedVersion \
                  RowCount";
    result(header, rows)
}

/// The ids of a partition's tablets, but for those that a job is still filling.
pub fn tablets_of<'a>(table: &'a Table, partition: &Partition) -> Vec<(i64, &'a Layout)> {
    let of = |layout: &'a Layout| partition.tablets[&layout.id].iter().map(move |id| (*id, layout));
    table.schema.layouts.iter().flat_map(of).collect()
}

/// Returns the cells TabletId, ReplicaId and BackendId.
fn replica(tablet: i64, backend: usize) -> Cells {
    row![tablet, tablet + 1 + backend as i64, Site::backend_id(backend)]
}

fn replicas(table: &Table, places: &[usize], site: &Site) -> Reply {
    let mut rows = Vec::new();
    for partition in places.iter().map(|at| &table.partitions[*at]) {
        for (tablet, layout) in tablets_of(table, partition) {
            for backend in &partition.backends {
                let status = if site.is_alive[*backend] { "OK" } else { "DEAD" };
                let health = row![1, -1, 1, 1, layout.hash(), -1, false, false, "NORMAL", status];
                rows.push([replica(tablet, *backend), health].concat());
            }
            // Doris sends this row one cell short.
            let missing = row![tablet, -1, -1, -1, -1, -1, -1, -1, NULL, NULL, NULL, "MISSING"];
            rows.extend((partition.backends.len()..partition.replication).map(|_| missing.clone()));
        }
    }
    let header = "TabletId ReplicaId BackendId Version LastFailedVersion LastSuccessVersion \
                  CommittedVersion SchemaHash VersionNum IsBad IsUserDrop State Status";
    result(header, rows)
}

/// Answers SHOW TABLETS, where a dead replica looks like any other.
fn tablets(table: &Table, limit: usize) -> Reply {
    let mut rows = Vec::new();
    for partition in &table.partitions {
        for (tablet, layout) in tablets_of(table, partition) {
            let health =
                row![layout.hash(), 1, 1, -1, NULL, 0, 0, 0, "NORMAL", NULL, -1, -1, -1, 0];
            let storage = row![1001, "/data", "", "", -1, ""];
            let describe =
                |on: &usize| [replica(tablet, *on), health.clone(), storage.clone()].concat();
            rows.extend(partition.backends.iter().map(describe));
        }
    }
    let header = "TabletId ReplicaId BackendId SchemaHash Version LstSuccessVersion \
                  LstFailedVersion LstFailedTime LocalDataSize RemoteDataSize RowCount State \
                  LstConsistencyCheckTime CheckVersion VisibleVersionCount VersionCount QueryHits \
                  PathHash Path MetaUrl CompactionStatus CooldownReplicaId CooldownMetaId";
    result(header, rows.into_iter().take(limit))
}
