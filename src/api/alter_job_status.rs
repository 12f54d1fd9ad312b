//! The status of an AlterJob. It is also the job's write-ahead log, from which the operator resumes
//! the job after a crash.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::conditions::Conditions;
use crate::{
    schema::{Change, Origin, Partition, PartitionId, TableId},
    status::text,
};

/// How far the job has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AlterJobStatus {
    /// The generation that this status describes; -1 before the first reconcile.
    pub observed_generation: i64,
    /// Ready once the job has finished, Stalled if it failed or was cancelled, and otherwise
    /// Reconciling.
    pub conditions: Conditions,
    /// Where the job is in its life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The id of the table that the job is for. The job changes no other table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_id: Option<TableId>,
    /// What distinguishes that table from another with the same id.
    #[serde(skip_serializing_if = "Origin::is_unknown")]
    pub origin: Origin,
    /// The value for spec.approve, if the job can lose data or break a view.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub digest: Option<String>,
    /// The job's steps, one for each statement.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8192))]
    pub steps: Vec<JobStep>,
    /// How many steps are done, and the engine's own progress on the one that is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub progress: Option<String>,
    /// When the job started, and so took its turn on the Table.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub started_at: Option<Timestamp>,
    /// When the job finished, failed or was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    AwaitingApproval,
    WaitingStable,
    Running,
    Cancelling,
    Finished,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStep {
    /// The statement, shortened to one line.
    #[schemars(length(max = 1024))]
    pub statement: String,
    /// The change that the step makes. The job's spec cannot be edited, so this fixes the step for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<StepSource>,
    /// Where the step stands.
    pub state: StepState,
    /// Whether the step can lose data.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub destructive: bool,
    /// Whether views stop working after the step. The note names them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub breaks_views: bool,
    /// Whether the engine reads and writes every row for this step.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rewrites: bool,
    /// What the step loses, or how much of the table it affects.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub note: Option<String>,
    /// The partitions whose rows the step removes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 65_536))]
    pub partition_ids: Vec<PartitionId>,
    /// Those of them that tablekeeper undo can bring back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub recoverable: Vec<Partition>,
    /// When the statement was last sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub sent_at: Option<Timestamp>,
    /// The id of the engine's newest job just before the statement was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_job_id: Option<i64>,
    /// The id of the engine's job for this step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_job_id: Option<i64>,
    /// How many jobs the engine has begun for this step.
    #[serde(skip_serializing_if = "is_zero")]
    pub attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepSource {
    /// Which of the job's changes the step is for, counted from 0. An unsetProperties straight after a setProperties counts with it.
    pub change: usize,
    /// Which part of that change the step makes.
    pub kind: StepKind,
    /// For the kind Properties, the keys that the step sets or unsets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8192), inner(length(max = 4096)))]
    pub properties: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StepKind {
    WholeChange,
    Properties,
    BuildIndex,
    SetPartitionReplicas,
    ResumePartitioning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StepState {
    #[default]
    Pending,
    Sent,
    Running,
    Done,
    Skipped,
    Failed,
    Cancelled,
}

impl StepSource {
    /// Describes `step`, which is all or part of the change with that index.
    pub fn of(step: &Change, index: usize, change: &Change) -> Self {
        let mut properties = Vec::new();
        let kind = match step {
            _ if step == change => StepKind::WholeChange,
            Change::BuildIndex(_) => StepKind::BuildIndex,
            Change::SetPartitionReplicas(_) => StepKind::SetPartitionReplicas,
            Change::ResumePartitioning => StepKind::ResumePartitioning,
            Change::Properties { set, unset } => {
                properties.extend(set.keys().chain(unset).cloned());
                StepKind::Properties
            }
            _ => StepKind::WholeChange,
        };
        Self { change: index, kind, properties }
    }

    /// Rebuilds the step from the job's changes. Returns `None` if they hold no change that this
    /// step could be a part of.
    pub fn resolve(&self, changes: &[Change]) -> Option<Change> {
        Some(match (self.kind, changes.get(self.change)?.clone()) {
            (StepKind::WholeChange, change) => change,
            (StepKind::ResumePartitioning, _) => Change::ResumePartitioning,
            (StepKind::BuildIndex, Change::AddIndex(index)) => Change::BuildIndex(index.name),
            (StepKind::SetPartitionReplicas, Change::SetReplicas(count)) => {
                Change::SetPartitionReplicas(count)
            }
            (StepKind::Properties, Change::Properties { mut set, mut unset }) => {
                set.retain(|key, _| self.properties.contains(key));
                unset.retain(|key| self.properties.contains(key));
                Change::Properties { set, unset }
            }
            _ => return None,
        })
    }
}

impl Phase {
    pub fn has_started(self) -> bool {
        !matches!(self, Self::Pending | Self::AwaitingApproval)
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Cancelled)
    }
}

impl AlterJobStatus {
    /// Returns the first step that is neither done nor skipped, with its index.
    pub fn current(&self) -> Option<(usize, &JobStep)> {
        self.steps
            .iter()
            .enumerate()
            .find(|(_, step)| !matches!(step.state, StepState::Done | StepState::Skipped))
    }

    /// Whether the engine may be working for this job.
    pub fn is_in_flight(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.state, StepState::Sent | StepState::Running))
    }

    pub fn can_lose_data(&self) -> bool {
        self.steps.iter().any(|step| step.destructive)
    }

    /// Says what needs approval, as in "can lose data by STATEMENT (what it loses)".
    pub fn risks(&self) -> String {
        let risky = self.steps.iter().filter(|step| step.destructive || step.breaks_views);
        let statements = text::list(risky.map(|JobStep { statement, note, .. }| match note {
            Some(loss) => format!("{statement} ({loss})"),
            None => statement.clone(),
        }));
        let risk = if self.can_lose_data() { "can lose data" } else { "breaks views" };
        format!("{risk} by {statements}")
    }

    pub fn has_sent_anything(&self) -> bool {
        self.steps.iter().any(|step| step.sent_at.is_some())
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}
