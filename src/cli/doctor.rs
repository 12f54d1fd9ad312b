//! `tablekeeper doctor`: the operator's repair of a whole cluster, run once and by hand.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use anyhow::bail;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{
    cluster::Cluster,
    exit::Exit,
    screen,
    screen::{BOLD, DIM, Format, GREEN, PLAIN, RED, Text, YELLOW},
    status::age,
    target::{SCAN_INTERVAL, Target, TargetFlags},
};
use crate::{
    api::{Finding, Table},
    clock::Clock,
    controller::{engine_key, runtime::Key},
    engine::{
        Approval, ClusterReport, Driver, EngineFacts, ErrorKind, RepairPolicy, RepairScope, Safety,
        Summary, doris::Inspection,
    },
    schema::{AssignmentId, TablePath},
    status::{Reason, StatusMessage, text},
};

const LONGEST_SCAN: Duration = Duration::from_secs(600);
/// Some findings take a few scans to confirm, so the command scans for up to this long beyond
/// `repairAfter`.
const LONGEST_EXTRA_WAIT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Options {
    /// Repair what can be repaired, after showing what will be sent
    #[arg(long)]
    fix: bool,
    /// Do not ask
    #[arg(short, long, requires = "fix")]
    yes: bool,
    /// How long a Fluss fault must last to count; less may overtake a NotifyLeaderAndIsr that is
    /// only late [default: the Engine's repairAfter, or 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_repair_after)]
    repair_after: Option<Duration>,
    /// Confirm a finding that asks for approval
    #[arg(long, value_name = "DIGEST", requires = "fix")]
    approve: Option<String>,
    /// How to print the findings
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: TargetFlags,
}

fn parse_repair_after(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| allowed.contains(time))
        .ok_or("must be from 1s to 1d")
}

struct Doctor<'a> {
    options: &'a Options,
    driver: &'a Driver,
    policy: RepairPolicy,
    repairs: Vec<StatusMessage>,
    /// What the last scan has shown about restarts.
    safety: Option<Safety>,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let (target, cluster) = options.target.open().await?;
    let mut unseen = unseen(&target.driver).await?;
    unseen.extend(target.cluster.unchecked.map(String::from));
    let mut doctor = Doctor::new(&options, &target);
    let mut report = doctor.scan_until_settled(None).await?;
    if options.fix && !report.remedies.is_empty() {
        let suspended = suspended_tables(&target, cluster.as_ref()).await?;
        let left_out = report.remedies.extract_if(.., |remedy| suspended.contains(&remedy.path));
        for path in BTreeSet::from_iter(left_out.map(|remedy| remedy.path)) {
            screen::aside(
                YELLOW,
                format!("Nothing is sent for {path}, since its Table is suspended."),
            );
        }
    }
    if options.fix && !report.remedies.is_empty() {
        let mut text = Text::default();
        text.line(BOLD, "It will send, where a last check finds that safe:");
        for remedy in &report.remedies {
            text.line(PLAIN, format!("  {}", remedy.what));
        }
        text.print_aside();
        screen::confirm("Send them?", options.yes)?;
        let allowed = report.remedies.iter().map(|remedy| remedy.id).collect();
        report = doctor.scan_until_settled(Some(allowed)).await?;
    }
    let findings = findings(&target, &report);
    doctor.show(&target, report.tables, &findings, &unseen)?;
    Ok(Exit::finding(!findings.is_empty()))
}

/// Says what no scan with this user and these addresses can see.
async fn unseen(driver: &Driver) -> anyhow::Result<Vec<String>> {
    let Driver::Fluss(fluss) = driver else { return Ok(Vec::new()) };
    match fluss.hidden_tables().await {
        Err(error) if error.kind == ErrorKind::NoZooKeeper => Ok(vec![
            "short ISRs, half-created tables, the replicas of dropped tables, and tables that this \
             user may not see; these need ZooKeeper, as does the repair of a leader, so give its address"
                .into(),
        ]),
        Err(error) => Err(error.into()),
        Ok(hidden) if hidden.is_empty() => Ok(Vec::new()),
        Ok(hidden) => Ok(vec![format!(
            "{}, which this user may not see; grant the user DESCRIBE and READ",
            text::named("table", hidden)
        )]),
    }
}

/// Returns the scan's findings, and the losses of rows that only the operator can have seen.
fn findings(target: &Target, report: &ClusterReport) -> Vec<Finding> {
    let restart_advice = "while all servers are up, restart the coordinator";
    let earlier = target.engine.status.as_ref().map_or(&[][..], |status| &status.findings);
    let losses = earlier.iter().filter(|finding| finding.is_loss()).cloned();
    let has_lost_rows = earlier.iter().any(Finding::is_loss);
    let summary = Summary { earlier, now: None, restart_advice, has_lost_rows };
    losses.chain(summary.of(&report.findings, &report.outages)).collect()
}

/// Returns the tables whose Tables are suspended, and which must not be repaired. It fails if the
/// whole Engine is suspended.
async fn suspended_tables(
    target: &Target,
    cluster: Option<&Cluster>,
) -> anyhow::Result<Vec<TablePath>> {
    let Some(cluster) = cluster else { return Ok(Vec::new()) };
    if let Some(why) = target.engine.spec.suspension() {
        bail!("nothing was sent, since {why}");
    }
    let key = Key::of(&target.engine.metadata);
    let mut tables: Vec<Table> =
        cluster.list(target.engine.spec.access.is_empty().then_some(&key.namespace)).await?;
    tables.retain(|table| table.spec.suspend && engine_key(table) == key);
    Ok(tables.iter().map(Table::current_path).collect())
}

impl<'a> Doctor<'a> {
    fn new(options: &'a Options, target: &'a Target) -> Self {
        let mut policy =
            RepairPolicy::of(&target.engine, &Clock::new(Timestamp::now, fastrand::u64(..)));
        policy.timing.check_interval = SCAN_INTERVAL;
        policy.timing.repair_after = options.repair_after.unwrap_or(policy.timing.repair_after);
        policy.is_rehearsal = options.fix;
        target.driver.listen_to_scans(|| ());
        Self { options, driver: &target.driver, policy, repairs: Vec::new(), safety: None }
    }

    /// Scans until no fault is in doubt any more, or time runs out. It repairs only the tables and
    /// partitions in `allowed`.
    async fn scan_until_settled(
        &mut self,
        allowed: Option<BTreeSet<AssignmentId>>,
    ) -> anyhow::Result<ClusterReport> {
        let repair_after = self.policy.timing.repair_after;
        let mut last_repair = Instant::now();
        let mut has_said = allowed.is_some();
        if allowed.is_some() {
            // A scan from before the question was answered is too old to act on.
            self.driver.discard_scans();
        }
        loop {
            let mut report = self.scan(allowed.as_ref()).await?;
            if !report.repairs.is_empty() {
                last_repair = Instant::now();
                self.repairs.append(&mut report.repairs);
            } else if !report.has_unsettled_faults
                || last_repair.elapsed() > repair_after + LONGEST_EXTRA_WAIT
            {
                return Ok(report);
            } else if !has_said {
                has_said = true;
                let time = humantime::format_duration(repair_after);
                screen::aside(
                    DIM,
                    format!(
                        "Found a possible fault. Watching it for {time}, since it may clear by itself."
                    ),
                );
            }
        }
    }

    async fn scan(
        &mut self,
        allowed: Option<&BTreeSet<AssignmentId>>,
    ) -> anyhow::Result<ClusterReport> {
        let why = if allowed.is_some() {
            "it was not among what was shown"
        } else {
            "nothing is sent without --fix"
        };
        let scope = || RepairScope {
            policy: self.policy.with_disabled_reason(Some(Reason::RepairDisabled.because(why))),
            exempt: allowed.cloned().unwrap_or_default(),
            managed: HashMap::new(),
            untouchable: HashSet::new(),
            in_ledgers: BTreeMap::new(),
            moving_since: None,
            approval: Approval {
                given: self.options.approve.as_deref(),
                how: "run this again with --fix --approve ",
            },
        };
        let cluster = self.driver.cluster().await?;
        let Some(scan) = self.driver.repair_cluster(&cluster, LONGEST_SCAN, scope).await else {
            bail!("the scan of the cluster did not end");
        };
        let (mut report, facts) = scan.result?;
        match facts {
            EngineFacts::Fluss(facts) => self.safety = Some(Safety::Fluss(facts.safety.into())),
            EngineFacts::Doris(doris, Inspection { stuck, safety }) => {
                self.safety = Some(Safety::Doris(safety));
                for table in stuck {
                    match doris.reset(&table).await {
                        Ok(message) => report.repairs.push(message),
                        Err(error) => report.findings.push((table.path, error.into())),
                    }
                }
            }
        }
        Ok(report)
    }

    fn show(
        &self,
        target: &Target,
        tables: usize,
        findings: &[Finding],
        unseen: &[String],
    ) -> anyhow::Result<()> {
        let repairs: Vec<&String> = self.repairs.iter().map(|repair| &repair.message).collect();
        let safety = self.safety.as_ref().map(Safety::condition);
        let safe =
            safety.as_ref().map(|(holds, why)| json!({"status": holds, "message": why.message}));
        let data = json!({"findings": findings, "repairs": repairs, "safeToRestart": safe, "unseen": unseen});
        screen::show(self.options.output, &data, |text| {
            let version = &target.cluster.version;
            let servers = text::count(target.cluster.servers.len(), "server");
            let tables = text::count(tables, "table");
            text.line(BOLD, format!("{version}, with {servers} and {tables}"));
            for repair in &repairs {
                text.spans([(GREEN, "Sent: ".into()), (PLAIN, repair.to_string())]);
            }
            for finding @ Finding { kind, table, detail, .. } in findings {
                let table = format!(" {table}").trim_end().into();
                text.spans([(RED, kind.clone()), (BOLD, table), (PLAIN, age(finding))]);
                text.line(PLAIN, format!("  {detail}"));
            }
            for what in unseen {
                text.spans([(YELLOW, "Not checked: ".into()), (PLAIN, what.clone())]);
            }
            match &safety {
                Some((Some(true), _)) => _ = text.line(GREEN, "A server can be restarted safely."),
                Some((_, why)) => {
                    _ = text.line(YELLOW, format!("A restart is not proven safe: {why}"))
                }
                None => {}
            }
            match findings.len() {
                0 if unseen.is_empty() => text.line(GREEN, "No findings."),
                0 => text.line(YELLOW, "Nothing is wrong with what could be checked."),
                count => text.line(RED, format!("{}.", text::count(count, "finding"))),
            };
        })
    }
}
