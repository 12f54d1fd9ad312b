use serde_json::json;

use super::*;
use crate::{
    engine::doris::DorisDialect,
    plan::fixtures::{created, furnished},
    schema::{PartitionDefinition, PartitionId},
};

fn after_sending(
    is_acknowledged: bool,
    job: EngineJobState,
    is_made: bool,
    stop: Option<&StatusMessage>,
) -> StepAction {
    let step = JobStep { state: StepState::Sent, destructive: true, ..JobStep::default() };
    let engine_job = Some(EngineJob {
        id: 9,
        state: job,
        awaits_transactions_up_to: None,
        is_recognised: false,
        progress: None,
        message: String::new(),
    });
    let table = if job == EngineJobState::Running {
        SchemaState::SchemaChange
    } else {
        SchemaState::Normal
    };
    next(
        &step,
        StepFacts {
            is_acknowledged,
            may_be_running: false,
            engine_job,
            table,
            is_made: Ok(is_made),
            obstacle: None,
            stop,
        },
    )
}

fn is_unknown(next: &StepAction) -> bool {
    matches!(next, StepAction::End(Phase::Failed, why) if why.reason == Reason::OutcomeUnknown)
}

#[test]
fn only_a_job_that_must_be_ours_is_cancelled() {
    let stop = Reason::Cancelled.because("stop");
    let running = EngineJobState::Running;
    assert!(matches!(after_sending(true, running, false, Some(&stop)), StepAction::Cancel(_)));
    assert_eq!(
        after_sending(true, running, true, Some(&stop)),
        StepAction::Complete(StepState::Done)
    );
    assert!(is_unknown(&after_sending(false, running, false, Some(&stop))));
}

#[test]
fn a_loss_that_may_have_been_undone_is_not_repeated() {
    assert!(is_unknown(&after_sending(false, EngineJobState::Finished, false, None)));
    assert!(matches!(
        after_sending(false, EngineJobState::Cancelled, false, None),
        StepAction::Retry(_)
    ));
}

#[test]
fn a_truncate_does_not_reach_a_partition_made_by_another() {
    let step = JobStep { partition_ids: vec![PartitionId(1)], ..JobStep::default() };
    let partition = |(id, name): (i64, &str)| PartitionDefinition {
        name: name.into(),
        id: Some(PartitionId(id)),
        ..Default::default()
    };
    let exceeds = |names: &[&str], added: StepState| {
        let partitions = (1..).zip(names.iter().copied()).map(partition).collect();
        let table = Definition { partitions, ..Definition::default() };
        let earlier = (
            Change::AddPartition(partition((0, "ours"))),
            JobStep { state: added, ..JobStep::default() },
        );
        exceeds_approval(
            (&Change::Truncate(Vec::new()), &step),
            &table,
            [(&earlier.0, &earlier.1)].into_iter(),
        )
    };
    assert!(!exceeds(&["approved", "ours"], StepState::Done));
    assert!(exceeds(&["approved", "ours", "theirs"], StepState::Done));
    assert!(exceeds(&["approved", "ours"], StepState::Skipped));
}

/// Returns the next action for `step`, in a word or two.
fn action(step: &JobStep, edit: impl FnOnce(&mut StepFacts<'_>)) -> String {
    let mut facts = StepFacts {
        is_acknowledged: false,
        may_be_running: false,
        engine_job: None,
        table: SchemaState::Normal,
        is_made: Ok(false),
        obstacle: None,
        stop: None,
    };
    edit(&mut facts);
    match next(step, facts) {
        StepAction::Send => "Send".into(),
        StepAction::Wait(_) => "Wait".into(),
        StepAction::Follow(_) => "Follow".into(),
        StepAction::Cancel(_) => "Cancel".into(),
        StepAction::Retry(_) => "Retry".into(),
        StepAction::Complete(state) => format!("{state:?}"),
        StepAction::End(phase, why) => format!("{phase:?} {}", why.reason),
    }
}

static STOP: StatusMessage = StatusMessage { reason: Reason::TimedOut, message: String::new() };

fn sent(engine_job_id: Option<i64>, attempts: u32) -> JobStep {
    JobStep { state: StepState::Sent, engine_job_id, attempts, ..JobStep::default() }
}

fn engine_job(state: EngineJobState) -> Option<EngineJob> {
    Some(EngineJob {
        id: 9,
        state,
        awaits_transactions_up_to: None,
        is_recognised: false,
        progress: None,
        message: String::new(),
    })
}

#[test]
fn a_statement_is_sent_only_if_it_is_needed_and_nothing_is_in_the_way() {
    let step = &JobStep::default();
    assert_eq!(action(step, |_| ()), "Send");
    assert_eq!(action(step, |it| it.is_made = Ok(true)), "Skipped");
    assert_eq!(action(step, |it| it.is_made = Err(STOP.clone())), "Failed TimedOut");
    assert_eq!(action(step, |it| it.obstacle = Some(STOP.clone())), "Wait");
    assert_eq!(action(step, |it| it.stop = Some(&STOP)), "Cancelled TimedOut");
}

#[test]
fn the_engines_job_is_followed_to_its_end() {
    use EngineJobState::*;
    let with =
        |state, attempts| action(&sent(Some(9), attempts), |it| it.engine_job = engine_job(state));
    let actions = [Running, Finished, Cancelled, Failed, Lost].map(|state| with(state, 2));
    assert_eq!(actions, ["Follow", "Done", "Cancelled Cancelled", "Failed EngineRefused", "Retry"]);
    assert_eq!(with(Lost, 3), "Failed RepairFailed");
    let while_table_is_busy = action(&sent(Some(9), 1), |facts| {
        facts.engine_job = engine_job(Finished);
        facts.table = SchemaState::Rollup;
    });
    assert_eq!(while_table_is_busy, "Follow");
    let named = engine_job(Running).map(|job| EngineJob { is_recognised: true, ..job });
    assert_eq!(action(&sent(None, 1), |it| it.engine_job = named), "Follow");
}

#[test]
fn without_a_reply_a_statement_is_sent_again_only_once_it_cannot_have_run() {
    let step = &sent(None, 1);
    let unknown = "Failed OutcomeUnknown";
    assert_eq!(action(step, |_| ()), "Retry");
    assert_eq!(action(step, |it| it.is_made = Ok(true)), "Done");
    assert_eq!(action(step, |it| it.may_be_running = true), "Wait");
    assert_eq!(action(step, |it| it.table = SchemaState::SchemaChange), "Wait");
    assert_eq!(action(step, |it| it.is_made = Err(STOP.clone())), unknown);
    assert_eq!(action(step, |it| it.stop = Some(&STOP)), "Cancelled TimedOut");
    assert_eq!(action(step, |it| it.engine_job = engine_job(EngineJobState::Finished)), "Retry");
    let vanished = |attempts| action(&sent(Some(8), attempts), |it| it.is_acknowledged = true);
    assert_eq!([vanished(2), vanished(3)], ["Retry", "Failed RepairFailed"]);
}

#[test]
fn a_loss_of_rows_is_judged_by_the_ids_that_were_approved() {
    let table = created(&furnished(json!({})), &DorisDialect::ANY).definition;
    let made = |change: &Change, ids: &[i64], state| {
        let step = JobStep {
            partition_ids: ids.iter().copied().map(PartitionId).collect(),
            state,
            ..JobStep::default()
        };
        is_made(&step, change, &table, &DorisDialect::ANY).ok()
    };
    let drop = Change::DropPartition("a".into());
    let truncate = Change::Truncate(Vec::new());
    let sent = StepState::Sent;
    assert_eq!(
        [&[1][..], &[8], &[]].map(|ids| made(&drop, ids, sent)),
        [Some(false), Some(true), Some(false)]
    );
    assert_eq!(
        [&[1, 2][..], &[8, 9], &[1, 9], &[]].map(|ids| made(&truncate, ids, sent)),
        [Some(false), Some(true), None, Some(false)]
    );
    assert_eq!(made(&truncate, &[8, 9], StepState::Pending), None);
    assert_eq!(made(&Change::SetReplicas(1), &[], sent), Some(true));
}
