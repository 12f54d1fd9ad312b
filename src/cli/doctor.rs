//! `tablekeeper doctor`: the operator's patrol, run once and by hand.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use anyhow::bail;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Outcome,
    cluster::Cluster,
    screen::{self, BOLD, DIM, Format, GREEN, PLAIN, RED, Text, YELLOW},
    target::{Target, TargetFlags},
};
use crate::{
    api::{Finding, Table},
    controller::{engine_key, kubernetes::Key},
    decide::{brake::Approval, ownership},
    model::{Ambient, AssignmentId, Note, Reason, TablePath, Timing, text},
    repair::{
        Observer, Rules,
        patrol::{Orders, Patrol, Report},
    },
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Beyond the settling time, for findings that take a few rounds.
const LONGEST_EXTRA_WAIT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Options {
    /// Mend what can be mended, after showing what will be sent
    #[arg(long)]
    fix: bool,
    /// Do not ask
    #[arg(short, long, requires = "fix")]
    yes: bool,
    /// How long a Fluss fault must last to count; less may overtake a notice that is only late
    /// [default: the Engine's repairAfter, or 30s]
    #[arg(long, value_name = "TIME", value_parser = settling_time)]
    repair_after: Option<Duration>,
    /// Confirm a finding that covers most of the cluster
    #[arg(long, value_name = "DIGEST", requires = "fix")]
    approve: Option<String>,
    /// How to print the findings
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: TargetFlags,
}

fn settling_time(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| allowed.contains(time))
        .ok_or("must be from 1s to 1d")
}

struct Doctor<'a> {
    options: &'a Options,
    observer: Observer,
    patrol: Patrol,
    rules: Rules,
    repairs: Vec<Note>,
}

pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    let (target, cluster) = options.target.open().await?;
    if let Some(replicas) = target.driver.replicas() {
        match replicas.check_records().await {
            Err(why) if why.reason == Reason::NoZooKeeper => screen::warn(
                "without ZooKeeper, the replicas of dropped tables and short ISRs cannot be found, and no leader can be mended",
            ),
            checked => checked?,
        }
    }
    let mut doctor = Doctor::new(&options, &target);
    let mut report = doctor.watch(None).await?;
    if options.fix && !report.remedies.is_empty() {
        let spared = spared(&target, cluster.as_ref()).await?;
        report.remedies.retain(|remedy| !spared.contains(&remedy.path));
        let mut text = Text::default();
        text.line(BOLD, "It will send, where a last check finds that safe:");
        report
            .remedies
            .iter()
            .for_each(|remedy| _ = text.line(PLAIN, format!("  {}", remedy.what)));
        text.print_aside();
        screen::confirm("Send them?", options.yes)?;
        report =
            doctor.watch(Some(report.remedies.iter().map(|remedy| remedy.id).collect())).await?;
    }
    doctor.show(&target, &report)?;
    Ok(Outcome::finding(!report.findings.is_empty()))
}

/// The tables that someone has suspended.
async fn spared(target: &Target, cluster: Option<&Cluster>) -> anyhow::Result<Vec<TablePath>> {
    let Some(cluster) = cluster else { return Ok(Vec::new()) };
    if let Some(why) = target.engine.spec.suspension() {
        bail!("nothing was sent, since {why}");
    }
    let key = Key::of(&target.engine.metadata);
    let mut tables: Vec<Table> =
        cluster.list(target.engine.spec.access.is_empty().then_some(&key.namespace)).await?;
    tables.retain(|table| table.spec.suspend && engine_key(table) == key);
    Ok(tables.iter().map(ownership::whereabouts).collect())
}

impl<'a> Doctor<'a> {
    fn new(options: &'a Options, target: &Target) -> Self {
        let rules = Rules::of(&target.engine, &Ambient::new(Timestamp::now, fastrand::u64(..)));
        let repair_after = options.repair_after.unwrap_or(rules.timing.repair_after);
        let timing = Timing { check_interval: SWEEP_INTERVAL, repair_after, ..rules.timing };
        let observer = Observer::start(target.driver.clone(), SWEEP_INTERVAL);
        observer.subscribe(|| ());
        Self {
            options,
            observer,
            patrol: Patrol::default(),
            rules: Rules { timing, ..rules },
            repairs: Vec::new(),
        }
    }

    /// Sweeps until nothing is in doubt. It mends only what is in `scope`.
    async fn watch(&mut self, scope: Option<BTreeSet<AssignmentId>>) -> anyhow::Result<Report> {
        let why =
            if scope.is_some() { "it was not among what was shown" } else { "--fix would mend it" };
        let orders = Orders {
            rules: Rules { ban: Some(Reason::RepairDisabled.because(why)), ..self.rules.clone() },
            exempt: scope.unwrap_or_default(),
            kept: HashMap::new(),
            owed: BTreeMap::new(),
            approval: Approval {
                given: self.options.approve.as_deref(),
                how: "run this again with --approve ",
            },
        };
        let (repair_after, mut began, mut has_said) =
            (self.rules.timing.repair_after, Instant::now(), false);
        let asked = began;
        loop {
            let overview = self.observer.next_overview().await;
            if overview.began < asked && !orders.exempt.is_empty() {
                continue;
            }
            let cluster = self.observer.driver.cluster().await?;
            let mut report =
                self.patrol.round(&self.observer, &cluster, &overview, &orders).await?;
            for orphan in std::mem::take(&mut report.orphans) {
                let path = orphan.path.clone();
                match orphan.reset(&*self.observer.driver).await {
                    Ok(note) => report.repairs.push(note),
                    Err(why) => report.findings.push((path, why)),
                }
            }
            if !report.repairs.is_empty() {
                began = Instant::now();
                self.repairs.append(&mut report.repairs);
            } else if !report.is_in_doubt || began.elapsed() > repair_after + LONGEST_EXTRA_WAIT {
                return Ok(report);
            } else if !std::mem::replace(&mut has_said, true) && orders.exempt.is_empty() {
                let time = humantime::format_duration(repair_after);
                screen::aside(
                    DIM,
                    format!(
                        "Something is amiss. Watching it for {time}, since it may pass by itself."
                    ),
                );
            }
        }
    }

    fn show(&self, target: &Target, report: &Report) -> anyhow::Result<()> {
        let mut findings: Vec<Finding> = report
            .findings
            .iter()
            .map(|(path, note)| {
                Finding::new(path, note, || {
                    "while all servers are up, restart the coordinator".into()
                })
            })
            .collect();
        findings.sort();
        let repairs: Vec<&String> = self.repairs.iter().map(|note| &note.message).collect();
        let safety = target.driver.replicas().map(|_| report.safety.condition());
        let safe =
            safety.as_ref().map(|(holds, why)| json!({"status": holds, "message": why.message}));
        let data = json!({"findings": findings, "repairs": repairs, "safeToRestart": safe});
        screen::show(self.options.output, &data, |text| {
            let (version, servers) =
                (&target.cluster.version, text::count(target.cluster.servers.len(), "server"));
            text.line(
                BOLD,
                format!("{version}, with {servers} and {}", text::count(report.tables, "table")),
            );
            repairs.iter().for_each(|repair| {
                _ = text.spans([(GREEN, "Sent: ".into()), (PLAIN, repair.to_string())])
            });
            for Finding { kind, table, detail } in &findings {
                text.spans([(RED, kind.clone()), (BOLD, format!(" {table}").trim_end().into())]);
                text.line(PLAIN, format!("  {detail}"));
            }
            match &safety {
                Some((Some(true), _)) => _ = text.line(GREEN, "A server can be restarted safely."),
                Some((_, why)) => {
                    _ = text.line(YELLOW, format!("A restart is not proven safe: {why}"))
                }
                None => {}
            }
            match findings.len() {
                0 => text.line(GREEN, "No findings."),
                count => text.line(RED, format!("{}.", text::count(count, "finding"))),
            };
        })
    }
}
