//! Changes to a table, and the jobs that an engine runs for them.

use std::{collections::BTreeMap, time::Duration};

use super::{
    definition::{Buckets, Column, Definition, Index, PartitionDefinition, Rename, Rollup},
    ids::{Partition, PartitionId, TableId},
    parts::Part,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A key column without `after` goes last in the key.
    AddColumn {
        column: Column,
        is_key: bool,
        after: Option<String>,
    },
    DropColumn(String),
    RenameColumn(Rename),
    /// Whatever the column does not state stays as it is.
    ModifyColumn(Column),
    /// The columns are put in this order. It names them all.
    OrderColumns(Vec<String>),
    Properties {
        set: BTreeMap<String, String>,
        unset: Vec<String>,
    },
    SetComment(String),
    SetBuckets(Buckets),
    SetReplicas(u32),
    /// This step of [`Self::SetReplicas`] changes the partitions that already exist.
    SetPartitionReplicas(u32),
    AddPartition(PartitionDefinition),
    ModifyPartitions {
        names: Vec<String>,
        replicas: Option<u32>,
        properties: BTreeMap<String, String>,
    },
    DropPartition(String),
    /// This step follows one for which the engine's making of partitions was paused. It resumes
    /// that, in case a crash has left it off.
    ResumePartitioning,
    /// Brings a partition back from the engine's recycle bin.
    RecoverPartition(Partition),
    RecoverTable(TableId),
    AddIndex(Index),
    /// This step of [`Self::AddIndex`] indexes the rows that already exist.
    BuildIndex(String),
    DropIndex(String),
    AddRollup(Rollup),
    DropRollup(String),
    /// Empties the named partitions, or the whole table if the list is empty.
    Truncate(Vec<String>),
    Rename(String),
}

/// What one statement does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    pub statement: String,
    pub is_destructive: bool,
    /// This says how the loss can be undone, if it can.
    pub undo: Option<Undo>,
    pub breaks_views: bool,
    /// Whether the engine reads and writes every row for the statement.
    pub rewrites: bool,
    /// This says what the statement loses, or how much of the table it affects.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undo {
    /// The engine makes again what was lost, if the change is reverted.
    Revert,
    /// The partitions can be recovered. This says for how long, if that is known.
    Recover(Option<Duration>),
}

/// Work that goes on in the engine after its statement has returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EngineJob {
    pub id: i64,
    pub state: EngineJobState,
    /// While the job waits for older transactions to end, this is the highest id among them.
    pub awaits_transactions_up_to: Option<i64>,
    /// Whether the job names what the statement made, so that it cannot be someone else's.
    pub is_recognised: bool,
    pub progress: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineJobState {
    WaitingStable,
    Running,
    Finished,
    Cancelled,
    Failed,
    /// The job failed only because the engine restarted.
    Lost,
}

impl Change {
    /// The column or partition that the change adds, if it adds one.
    pub fn added_part(&self) -> Option<Part> {
        match self {
            Self::AddColumn { column, .. } => Some(Part::Column(column.name.clone())),
            Self::AddPartition(PartitionDefinition { name, .. })
            | Self::RecoverPartition(Partition { name, .. }) => Some(Part::Partition(name.clone())),
            _ => None,
        }
    }

    /// Returns the partitions of `table` whose rows this change removes, in the order of their ids.
    pub fn emptied_partitions(&self, table: &Definition) -> Vec<Partition> {
        let loses_rows = |name: &String| match self {
            Self::DropPartition(dropped) => dropped == name,
            Self::Truncate(names) => names.is_empty() || names.contains(name),
            _ => false,
        };
        let partitions = table.partitions.iter().filter(|it| loses_rows(&it.name));
        let identify =
            |it: &PartitionDefinition| Some(Partition { id: it.id?, name: it.name.clone() });
        let mut emptied: Vec<_> = partitions.filter_map(identify).collect();
        emptied.sort();
        emptied
    }

    pub fn partitions_losing_rows(&self, table: &Definition) -> Vec<PartitionId> {
        self.emptied_partitions(table).into_iter().map(|partition| partition.id).collect()
    }

    /// Names the parts of the table that the change concerns, such as `column "note"`.
    pub fn subjects(&self) -> Vec<String> {
        let (kind, name) = match self {
            Self::AddColumn { column, .. } | Self::ModifyColumn(column) => ("column", &column.name),
            Self::DropColumn(name) | Self::RenameColumn(Rename { from: name, .. }) => {
                ("column", name)
            }
            Self::AddPartition(PartitionDefinition { name, .. })
            | Self::RecoverPartition(Partition { name, .. })
            | Self::DropPartition(name) => ("partition", name),
            Self::ModifyPartitions { names, .. } => {
                return names
                    .iter()
                    .map(|name| format!("the storage of partition {name:?}"))
                    .collect();
            }
            Self::OrderColumns(_) => return vec!["the order of the columns".into()],
            Self::ResumePartitioning => return vec!["the dynamic partitions".into()],
            Self::RecoverTable(_) => return vec!["the table".into()],
            Self::AddIndex(Index { name, .. }) | Self::BuildIndex(name) | Self::DropIndex(name) => {
                ("index", name)
            }
            Self::AddRollup(Rollup { name, .. }) | Self::DropRollup(name) => ("rollup", name),
            Self::Properties { set, unset } => {
                return set.keys().chain(unset).map(|key| format!("property {key:?}")).collect();
            }
            Self::SetComment(_) => return vec!["the comment".into()],
            Self::SetBuckets(_) => return vec!["the bucket count".into()],
            Self::SetReplicas(_) | Self::SetPartitionReplicas(_) => {
                return vec!["the replica count".into()];
            }
            Self::Truncate(_) => return vec!["the rows".into()],
            Self::Rename(_) => return vec!["the table's name".into()],
        };
        vec![format!("{kind} {name:?}")]
    }
}

impl Effect {
    pub fn safe(statement: String) -> Self {
        Self { statement, ..Self::default() }
    }

    pub fn losing(self, loss: impl Into<String>) -> Self {
        Self { is_destructive: true, ..self.noting(loss) }
    }

    pub fn perhaps_losing(self, loss: Option<String>) -> Self {
        match loss {
            Some(loss) => self.losing(loss),
            None => self,
        }
    }

    pub fn undone_by(self, undo: Undo) -> Self {
        Self { undo: Some(undo), ..self }
    }

    pub fn breaking(self, views: &str) -> Self {
        let notes = self.note.iter().cloned().chain([format!("it breaks {views}")]);
        let note = Vec::from_iter(notes).join("; ");
        Self { breaks_views: true, ..self.noting(note) }
    }

    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }
}
