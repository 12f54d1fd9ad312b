//! Our three kinds of resource, and the summary that the stores keep decoded for each.

use std::sync::Arc;

use jiff::Timestamp;

use super::runtime::{Key, Kind, has_finalizer};
use crate::{
    api::{
        AlterJob, AlterJobStatus, ConditionType, DeletionPolicy, Engine, EngineStatus, Management,
        Phase, Table, TableStatus,
    },
    schema::TablePath,
};

/// Engines are few, so each is its own summary.
impl Kind for Engine {
    const NAME: &'static str = "Engine";
    type Status = EngineStatus;
    type Summary = Self;

    fn status_field(&mut self) -> &mut Option<EngineStatus> {
        &mut self.status
    }

    fn into_summary(self) -> Self {
        self
    }
}

#[derive(Clone, Debug)]
pub struct JobSummary {
    pub table: Key,
    pub phase: Phase,
    pub created_at: Option<Timestamp>,
}

/// A job is indexed by the key of its Table.
impl Kind for AlterJob {
    const NAME: &'static str = "AlterJob";
    type Status = AlterJobStatus;
    type Summary = JobSummary;

    fn status_field(&mut self) -> &mut Option<AlterJobStatus> {
        &mut self.status
    }

    fn into_summary(self) -> JobSummary {
        let table = Key::of(&self.metadata).with_name(&self.spec.table_ref.name);
        let created_at = self.metadata.creation_timestamp.as_ref().map(|time| time.0);
        JobSummary { table, phase: self.phase(), created_at }
    }

    fn index_terms(summary: &JobSummary) -> Vec<String> {
        vec![summary.table.to_string()]
    }
}

#[derive(Clone, Debug)]
pub struct TableSummary {
    pub engine: Key,
    /// Where the spec says that the table is.
    pub path: Arc<TablePath>,
    /// Where the table still is, while a rename is pending.
    pub former_path: Option<Box<TablePath>>,
    pub drops: bool,
    pub only_observes: bool,
    pub is_drifted: bool,
    /// Its table, or a part of that, has vanished.
    pub has_loss: bool,
    /// It is Ready, with no open deletion, suspension or rename, so nothing else of it matters to its Engine.
    pub is_at_rest: bool,
    /// What its next reconcile is likely to do.
    pub work: Option<WorkClass>,
}

/// Each class has a queue of its own, so that a thousand of one hold up no other, and no repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkClass {
    Creation,
    Edit,
    Drop,
}

/// A Table is indexed by the names of its table.
impl Kind for Table {
    const NAME: &'static str = "Table";
    type Status = TableStatus;
    type Summary = TableSummary;

    fn status_field(&mut self) -> &mut Option<TableStatus> {
        &mut self.status
    }

    fn into_summary(self) -> TableSummary {
        let status = self.status.as_ref();
        let path = self.path();
        let former_path = Some(self.current_path()).filter(|current| *current != path);
        let is_settled = status
            .is_some_and(|it| it.conditions.is_true(ConditionType::Ready) && it.ledger.is_empty());
        TableSummary {
            engine: engine_key(&self),
            drops: self.spec.deletion_policy == DeletionPolicy::Drop,
            only_observes: self.spec.management == Management::Observe,
            is_drifted: status.is_some_and(|it| it.conditions.is_true(ConditionType::Drifted)),
            has_loss: status.is_some_and(|status| status.vanished.is_some()),
            is_at_rest: is_settled && !self.spec.suspend && former_path.is_none(),
            work: next_work(&self),
            path: path.into(),
            former_path: former_path.map(Box::new),
        }
    }

    fn index_terms(summary: &TableSummary) -> Vec<String> {
        [&*summary.path]
            .into_iter()
            .chain(summary.former_path.as_deref())
            .map(ToString::to_string)
            .collect()
    }
}

pub fn engine_key(table: &Table) -> Key {
    Key::new(table.engine_namespace(), &table.spec.engine_ref.name)
}

fn next_work(Table { metadata, spec, status }: &Table) -> Option<WorkClass> {
    let status = status.as_ref();
    if metadata.deletion_timestamp.is_some() {
        let has_begun = status.is_some_and(|status| !status.ledger.is_empty());
        let drops = spec.deletion_policy == DeletionPolicy::Drop && has_finalizer(metadata);
        return (drops && !has_begun).then_some(WorkClass::Drop);
    }
    match status.filter(|status| status.table_id.is_some()) {
        None => (spec.management == Management::Full).then_some(WorkClass::Creation),
        Some(status) => {
            (Some(status.observed_generation) != metadata.generation).then_some(WorkClass::Edit)
        }
    }
}
