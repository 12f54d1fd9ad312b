//! Brings one table to a spec with the real planner and the real Doris client, and no Kubernetes.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{AlterJob, Engine, JobStep},
    engine::{Driver, ErrorKind},
    manifest::{Admission, import},
    net::{Credentials, Network, Secrets, Sql, SqlError, Target},
    plan::{diff, fixtures, statements, step},
    schema::{Change, Definition, LiveTable, Past, SchemaState, TablePath},
};

pub const DATABASE: &str = "tablekeeper_cases";
const PAUSE: Duration = Duration::from_millis(100);

pub struct Bench {
    driver: Driver,
    /// A session of the administrator, for what someone else does.
    other: Box<dyn Sql>,
    path: TablePath,
    past: Past,
}

/// What it took to make the table match.
#[derive(Default)]
pub struct Converged {
    /// Each statement that was planned, with its note.
    pub plan: Vec<String>,
    pub drift: Vec<String>,
}

impl Bench {
    pub async fn open(network: Arc<dyn Network>, address: &str, user: Option<&str>) -> Self {
        let other = network.mysql(Target { address, credentials: None, tls: None }).await;
        let engine = json!({"metadata": {}, "spec": {"doris": {"endpoints": [address]}}});
        let endpoint = serde_json::from_value::<Engine>(engine).unwrap().spec.endpoint().unwrap();
        let credentials =
            user.map(|user| Credentials { username: user.into(), password: String::new() });
        let secrets = Secrets { credentials, ..Secrets::default() };
        let mut bench = Self {
            driver: Driver::open(
                &endpoint,
                secrets,
                network,
                Duration::from_secs(86_400),
                &Default::default(),
            ),
            other: other.ok().expect("a session"),
            path: TablePath { database: DATABASE.into(), table: "t".into() },
            past: Past::default(),
        };
        bench.clear().await;
        bench.sql(&format!("CREATE DATABASE {DATABASE}")).await;
        bench.sql(&format!("USE {DATABASE}")).await;
        bench
    }

    pub async fn clear(&mut self) {
        self.sql(&format!("DROP DATABASE IF EXISTS {DATABASE} FORCE")).await;
    }

    /// Runs a statement as someone else, and returns all cells of the reply.
    pub async fn sql(&mut self, statement: &str) -> String {
        match self.other.query(statement).await {
            Ok(rows) => {
                Vec::from_iter(rows.into_iter().flat_map(|row| row.cells).flatten()).join(" ")
            }
            Err(SqlError::Server { message, .. } | SqlError::Connection(message)) => {
                panic!("{statement}: {message}")
            }
        }
    }

    /// Reads the table once no job of Doris's holds it.
    pub async fn settled(&self) -> Option<LiveTable> {
        for _ in 0..600 {
            match self.driver.describe(&self.path).await {
                Ok(live) if live.as_ref().is_none_or(|it| it.state == SchemaState::Normal) => {
                    return live;
                }
                _ => tokio::time::sleep(PAUSE).await,
            }
        }
        panic!("the table stays busy: {:?}", self.driver.describe(&self.path).await)
    }

    /// The error is Tablekeeper's own refusal, before anything is sent. One from Doris is a panic.
    pub async fn converge(&mut self, spec: &Value) -> Result<Converged, String> {
        let dialect = &*self.driver.dialect().await;
        let table = fixtures::table(spec);
        let declared = table.declaration(dialect).map_err(|it| it.to_string())?;
        self.path.table = self.driver.stored_name(&table.path()).await.unwrap();
        let mut plan = Vec::new();
        let is_new = self.settled().await.is_none();
        if is_new {
            dialect.vet(&declared, &Definition::default()).map_err(|it| it.to_string())?;
            let definition = dialect.align(declared.clone(), &Definition::default()).definition;
            plan.push(dialect.creation(&self.path, &definition)?);
            _ = self
                .driver
                .create(&self.path, &definition, &fixtures::me(), &mut Insistent)
                .await
                .unwrap();
        }
        for round in 0..3 {
            let live = self.settled().await.expect("a table");
            let spec = (&declared, table.spec.management);
            let diff = diff::remember_and_compare(
                spec,
                &live,
                &mut self.past,
                dialect,
                Timestamp::UNIX_EPOCH,
            );
            if !diff.impossible.is_empty() {
                assert!(!is_new && round == 0, "{:?}", diff.impossible);
                return Err(diff.impossible.join("; "));
            } else if diff.changes.is_empty() {
                return Ok(Converged { plan, drift: diff.drift });
            }
            assert!(round < 2, "the table still differs in {:?}", diff.changes);
            let job: AlterJob =
                serde_json::from_value(table.job("j", &diff.changes, dialect)).unwrap();
            let changes = job.changes(dialect).unwrap();
            let after = statements::plan(&changes, DATABASE, &live, dialect)?.result;
            let tables = (&live.definition, &after);
            let objection =
                statements::contradiction(&changes, tables, &declared, &self.past, dialect);
            assert_eq!(objection, None, "the operator would fail its own job");
            plan.extend(self.run(&changes).await?);
        }
        unreachable!("the last round returns or fails")
    }

    /// Makes the changes as a job would, and returns its plan.
    pub async fn run(&mut self, changes: &[Change]) -> Result<Vec<String>, String> {
        let dialect = &*self.driver.dialect().await;
        let live = self.settled().await.expect("a table");
        let plan = statements::plan(changes, DATABASE, &live, dialect)?;
        let mut lines = Vec::new();
        for line in plan.lines {
            let Some(effect) = line.effect else { continue };
            let mark = if effect.is_destructive { " LOSES " } else { " " };
            lines.push(format!("{}{mark}{}", effect.statement, effect.note.unwrap_or_default()));
            let change = line.source.resolve(changes).unwrap();
            let step = JobStep { partition_ids: line.partition_ids, ..JobStep::default() };
            for attempts_left in (0..100).rev() {
                let live = self.settled().await.expect("a table");
                if step::is_made(&step, &change, &live.definition, dialect).unwrap() {
                    break;
                }
                match self.driver.alter(&self.path, &live, &change).await {
                    Ok(()) => break,
                    Err(error) if error.kind == ErrorKind::TableBusy && attempts_left > 0 => {
                        tokio::time::sleep(10 * PAUSE).await;
                    }
                    Err(error) => panic!("{}: {error}", effect.statement),
                }
            }
        }
        Ok(lines)
    }

    /// Truncates a partition, and brings its rows back as `tablekeeper undo` would.
    pub async fn truncate_and_undo(&mut self, name: &str) -> Result<Vec<String>, String> {
        let dialect = &*self.driver.dialect().await;
        let before = self.settled().await.expect("a table");
        let truncate = [Change::Truncate(vec![name.into()])];
        let recoverable =
            statements::plan(&truncate, DATABASE, &before, dialect)?.lines.remove(0).recoverable;
        let mut lines = self.run(&truncate).await?;
        if !recoverable.is_empty() {
            let undo = json!([{"recover": {"partitions": recoverable, "replace": true}}]);
            lines.extend(self.run(&fixtures::changes(undo, dialect)).await?);
            assert_eq!(self.settled().await.unwrap().definition, before.definition);
        }
        Ok(lines)
    }

    /// Returns the spec that `import` writes for the table, and what that leaves out.
    pub async fn import(&self) -> (Value, Vec<String>) {
        let live = self.settled().await.expect("a table");
        let heading =
            import::Heading { name: "t", namespace: None, engine_ref: &json!({"name": "e"}) };
        let rules = (&*self.driver.dialect().await, &Admission::new());
        let mut imported = import::import(&heading, &self.path, &live, rules).unwrap();
        (imported.manifest["spec"].take(), imported.left_out)
    }

    /// Drops the table as its Table would, and returns its definition without any ids.
    pub async fn drop_table(&mut self) -> Definition {
        let LiveTable { id, origin, mut definition, marker, .. } =
            self.settled().await.expect("a table");
        let target = json!({"database": DATABASE, "table": self.path.table, "tableId": id, "origin": origin, "wholeTable": true, "buckets": 1});
        if marker.writer().is_some() {
            _ = (*self.driver)
                .drop(&serde_json::from_value(target).unwrap(), &fixtures::me())
                .await
                .unwrap();
        } else {
            self.sql(&format!("DROP TABLE `{}`", self.path.table)).await;
        }
        assert_eq!(self.settled().await, None);
        self.past = Past::default();
        for partition in &mut definition.partitions {
            partition.id = None;
            partition.is_initial = false;
        }
        definition.partitions.sort_by(|a, b| a.name.cmp(&b.name));
        definition.rollups.sort_by(|a, b| a.name.cmp(&b.name));
        definition
    }
}

struct Insistent;

#[async_trait::async_trait]
impl crate::engine::Requester for Insistent {
    async fn still_asks(&mut self) -> bool {
        true
    }
}
