//! The statements that the stand-in understands, and their parser.

mod alter;
mod create;
mod statement;
mod tokens;

use std::collections::BTreeMap;

pub use self::statement::parse;
use super::{
    column::Column,
    index::Index,
    partitions::{Bounds, Partitioning},
    table::{Distribution, Model},
    users::Grant,
};

pub type Properties = BTreeMap<String, String>;

/// Sessions have no current database, so a name that lacks one is refused.
pub struct Name {
    pub database: String,
    pub table: String,
}

pub enum Statement {
    /// SYNC, or a SET that makes no difference with one frontend.
    Nothing,
    /// Each column's name and value.
    Select(Vec<(String, &'static str)>),
    Show(Show),
    CreateDatabase {
        name: String,
        if_absent: bool,
    },
    DropDatabase {
        name: String,
        if_present: bool,
        force: bool,
    },
    CreateUser {
        name: String,
        password: String,
        if_absent: bool,
    },
    DropUser {
        name: String,
        if_present: bool,
    },
    Grant(String, Grant),
    /// A view of some columns of one table.
    CreateView {
        name: Name,
        columns: Vec<String>,
        from: Name,
    },
    Table(Name, Action),
}

pub enum Show {
    Version,
    TimeZone,
    NameCase,
    NoSuchVariable,
    /// The setting's name, value and type, and whether only the master has it.
    Setting([&'static str; 4]),
    FullTables(String),
    /// A SELECT from `metadata_name_ids`, with its conditions.
    Ids {
        with_tables: bool,
        database_id: Option<i64>,
        database: Option<String>,
        table_id: Option<i64>,
    },
    CreateView(Name),
    DynamicTables(String),
    Backends,
    Frontends,
    Processes,
    RecycleBin(Option<String>),
    Databases(Option<String>),
    Tables(String, Option<String>),
    TableById(i64),
    PartitionById(i64),
    TabletById(i64),
    ProcDatabases,
    ProcTables(String),
    ProcLayouts(String, String),
    ProcHealth(String),
    ProcTotals,
    ProcTransactions(String),
    Jobs(JobQuery),
}

pub struct JobQuery {
    pub list: JobList,
    pub database: String,
    /// The filters by column. The flag says whether the column must equal the value or differ from
    /// it.
    pub filters: BTreeMap<String, (bool, String)>,
    pub newest_first: bool,
    pub limit: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum JobList {
    Column,
    Rollup,
    Index,
}

/// What is asked of one table.
pub enum Action {
    Create(Box<Definition>),
    Drop { if_present: bool, force: bool },
    Recover { id: Option<i64>, rename: Option<String> },
    RecoverPartition(String, i64),
    Truncate { partitions: Option<Vec<String>>, force: bool },
    Alter(Vec<Clause>, Timeout),
    Replace { with: String, swap: bool },
    BuildIndex(String),
    Cancel(JobList, Vec<i64>),
    SetStatus(Properties),
    Repair,
    Read(View),
}

/// A job's timeout, in seconds.
pub type Timeout = Option<i64>;

pub enum View {
    Definition,
    Columns,
    Description,
    Layouts,
    Indexes,
    Partitions,
    TemporaryPartitions,
    Replicas(Option<Vec<String>>),
    Tablets(usize),
}

pub struct Definition {
    pub if_absent: bool,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub keys: Option<(Model, Vec<String>)>,
    pub cluster_by: Vec<String>,
    pub comment: String,
    pub partitioning: Option<Partitioning>,
    pub partitions: Vec<(String, Bounds)>,
    pub distribution: Distribution,
    pub rollups: Vec<(String, Vec<String>)>,
    pub properties: Properties,
}

pub enum Clause {
    Schema(Change),
    CommentColumn(String, String),
    Comment(String),
    Rename(String),
    RenameColumn(String, String),
    RenamePartition(String, String),
    RenameRollup(String, String),
    Set(Properties),
    AddPartition { name: String, bounds: Bounds, buckets: Option<usize>, if_absent: bool },
    DropPartition { name: String, if_present: bool, force: bool },
    AddTemporaryPartition(String, Bounds),
    DropTemporaryPartition(String),
    ModifyPartitions(Option<Vec<String>>, Properties),
    Distribute(Distribution),
    AddRollup(String, Vec<String>),
    DropRollup(String),
}

/// A clause that makes a schema change, be it light or heavy.
pub enum Change {
    AddColumn(Column, Option<Place>),
    DropColumn(String),
    ModifyColumn(Column, Option<Place>),
    Reorder(Vec<String>),
    AddIndex(Index),
    DropIndex { name: String, if_present: bool },
    BloomFilter(String),
}

pub enum Place {
    First,
    After(String),
}
