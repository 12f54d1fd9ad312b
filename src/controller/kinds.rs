//! Our three resources, and what is kept at hand of each for those who go through them all.

use std::{fmt::Debug, sync::Arc};

use k8s_openapi::NamespaceResourceScope;
use kube::{CustomResourceExt, Resource};
use serde::de::DeserializeOwned;

use super::{
    alter_job::table_key,
    kubernetes::{Key, has_finalizer},
    lanes::Chore,
    reach::engine_key,
};
use crate::{
    api::{AlterJob, ConditionType, DeletionPolicy, Engine, Management, Phase, Table},
    decide::ownership,
    model::TablePath,
};

pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + CustomResourceExt
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    type Brief: Clone + Debug + Send + Sync;

    fn into_brief(self) -> Self::Brief;

    /// The object under which the cache lists it.
    fn parent(_: &Self::Brief) -> Option<&Key> {
        None
    }

    /// The job that has locked it.
    fn holder(&self) -> Option<&String> {
        None
    }
}

/// Engines are few, and are kept whole.
impl Kind for Engine {
    type Brief = Self;

    fn into_brief(self) -> Self {
        self
    }
}

#[derive(Clone, Debug)]
pub struct JobBrief {
    pub table: Key,
    pub phase: Phase,
}

impl Kind for AlterJob {
    type Brief = JobBrief;

    fn into_brief(self) -> JobBrief {
        JobBrief { table: table_key(&self), phase: self.phase() }
    }

    fn parent(brief: &JobBrief) -> Option<&Key> {
        Some(&brief.table)
    }
}

#[derive(Clone, Debug)]
pub struct TableBrief {
    pub engine: Key,
    pub path: Arc<TablePath>,
    pub drops: bool,
    /// Its table or a part of it has vanished.
    pub has_loss: bool,
    /// It is Ready, with no open deletion, suspension or rename: the rest of it can be taken as read.
    pub is_at_rest: bool,
    /// What its next pass is likely to do.
    pub chore: Option<Chore>,
}

impl Kind for Table {
    type Brief = TableBrief;

    fn into_brief(self) -> TableBrief {
        let (status, path) = (self.status.as_ref(), self.path());
        let ledger = status.map_or(&[][..], |status| &status.ledger);
        let drops = self.spec.deletion_policy == DeletionPolicy::Drop;
        TableBrief {
            engine: engine_key(&self),
            drops,
            has_loss: status.is_some_and(|status| status.vanished.is_some()),
            is_at_rest: status.is_some_and(|it| it.conditions.is_true(ConditionType::Ready))
                && ledger.is_empty()
                && !self.spec.suspend
                && ownership::whereabouts(&self) == path,
            chore: next_chore(&self),
            path: path.into(),
        }
    }

    fn holder(&self) -> Option<&String> {
        self.status.as_ref()?.active_job.as_ref()
    }
}

fn next_chore(Table { metadata, spec, status }: &Table) -> Option<Chore> {
    let status = status.as_ref();
    if metadata.deletion_timestamp.is_some() {
        let has_begun = status.is_some_and(|status| !status.ledger.is_empty());
        let drops = spec.deletion_policy == DeletionPolicy::Drop && has_finalizer(metadata);
        return (drops && !has_begun).then_some(Chore::Drop);
    }
    match status.filter(|status| status.table_id.is_some()) {
        None => (spec.management == Management::Full).then_some(Chore::Creation),
        Some(status) => {
            (Some(status.observed_generation) != metadata.generation).then_some(Chore::Edit)
        }
    }
}
