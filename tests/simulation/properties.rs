//! Checks what must hold for any type, any sequence of edits and any text.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    batch::play_all,
    harness::{Harness, play},
    noise::{self, garbled},
    specs::put,
    store::{condition, is_ready, text},
    world::World,
};
use crate::{
    api::Engine,
    engine::{Driver, doris::DorisDialect, fluss::FlussDialect},
    net::Secrets,
    schema::{ColumnDefault, Definition, Dialect, PartitionDefinition, TablePath},
};

/// Returns a random valid type, in any of its spellings.
fn any_type(rng: &mut Rng, is_doris: bool, depth: u8) -> String {
    let plain = match is_doris {
        true => {
            "largeint|DateV2|datetime(#)|VARCHAR(1#)|varchar(*)|text|jsonb|IPv6|int(1#)|decimalv3(2#,#)"
        }
        false => {
            "bytes|Time(#)|timestamp(#) with local time zone|BINARY(1#)|double precision|dec(2#, #)|int not null|char ARRAY"
        }
    };
    let kind = if depth == 0 { 0 } else { rng.u8(..4) };
    let mut inner = || any_type(rng, is_doris, depth - 1);
    match (kind, is_doris) {
        (1, _) => format!("array< {} >", inner()),
        (2, _) => format!("MAP<{},{}>", inner(), inner()),
        (3, true) => format!("struct<A:{}, `b_é`: {}>", inner(), inner()),
        (3, false) => format!("ROW(`a``, b` {} 'it''s >', é {})", inner(), inner()),
        _ => {
            let spelling = rng.choice(Vec::from_iter(plain.split('|'))).unwrap();
            spelling.replace('#', &rng.u8(..7).to_string())
        }
    }
}

#[test]
fn a_type_prints_and_parses_back_and_so_does_any_damaged_one_that_is_accepted() {
    let dialects: [(&dyn Dialect, bool); 2] =
        [(&DorisDialect::ANY, true), (&FlussDialect::ANY, false)];
    for (seed, (dialect, is_doris)) in noise::rounds(2000).flat_map(|n| dialects.map(|it| (n, it)))
    {
        let rng = &mut Rng::with_seed(seed);
        let valid = any_type(rng, is_doris, 3);
        let damaged = (0..5).filter_map(|_| dialect.parse_type(&garbled(rng, &valid)).ok());
        for parsed in damaged.chain([dialect.parse_type(&valid).expect(&valid)]) {
            let printed = dialect.spell(&parsed.kind);
            assert_eq!(
                dialect.parse_type(&printed).map(|it| it.kind),
                Ok(parsed.kind),
                "{printed}"
            );
        }
    }
}

impl Harness {
    async fn describe(&mut self, name: &str) -> Option<Definition> {
        let engine: Engine =
            serde_json::from_value(self.world().object("Engine", "engine")).unwrap();
        let endpoint = engine.spec.endpoint().unwrap();
        let driver = Driver::open(
            &endpoint,
            Secrets::default(),
            Arc::new(self.link(0)),
            std::time::Duration::from_secs(60),
            &Default::default(),
        );
        let path = TablePath { database: "shop".into(), table: name.into() };
        Some(self.meanwhile(driver.describe(&path)).await.unwrap()?.definition)
    }

    /// Applies the spec, and gives every approval and `forget` that the status asks for. The error
    /// is why the Table has stalled.
    async fn settle(&mut self, name: &str, spec: &Value) -> Result<(), String> {
        self.world().apply("Table", name, spec.clone());
        let asking = |world: &World| {
            let is_asking = |job: &&Value| {
                job["status"]["phase"] == "AwaitingApproval" && job["spec"]["approve"].is_null()
            };
            world.store.list("AlterJob").find(is_asking).cloned()
        };
        let is_over = |table: &Value| {
            let asked = &table["metadata"]["annotations"]["tablekeeper.dev/forget"];
            let is_forgetting =
                asked.is_string() && *asked == table["status"]["vanished"]["forget"];
            is_ready(table) || (condition(table, "Stalled")["status"] == "True" && !is_forgetting)
        };
        loop {
            self.until("it settles", |it| {
                asking(it).is_some() || is_over(&it.object("Table", name))
            })
            .await;
            let mut world = self.world();
            let table = world.object("Table", name);
            match asking(&world) {
                Some(job) => {
                    world.patch(&job, json!({"spec": {"approve": job["status"]["digest"]}}))
                }
                None if is_ready(&table) => return Ok(()),
                None if table["status"]["vanished"].is_object() => {
                    world.annotate(&table, "forget", text(&table["status"]["vanished"]["forget"]))
                }
                None => return Err(text(&condition(&table, "Stalled")["message"]).into()),
            }
        }
    }
}

impl World {
    /// Makes a random edit. No edit stops naming a part or narrows one, since the table would
    /// rightly keep what it has.
    fn edit_onwards(&mut self, spec: &mut Value) {
        let number = self.rng.u8(..3);
        let n = spec["columns"][2].clone();
        match (self.is_doris, self.rng.u8(..10)) {
            (true, 0) => spec["comment"] = format!("version {number}").into(),
            (true, 1) => spec["columns"][1]["comment"] = format!("version {number}").into(),
            (true, 2) => spec["properties"] = json!({"disable_auto_compaction": number == 0}),
            (true, 3) => spec["replicas"] = (1 + number).into(),
            (true, 4) => {
                let index = json!({"name": "i", "columns": ["n"]});
                spec["indexes"] = json!([self.pick([index, json!({"name": "i", "absent": true})])]);
            }
            _ => self.edit(spec),
        }
        if n["type"] == "BIGINT" {
            spec["columns"][2] = n;
        }
    }
}

/// Returns the definition without what differs between any two tables.
fn shape(mut table: Definition) -> Definition {
    table.columns.sort_by(|a, b| a.name.cmp(&b.name));
    let own_name = std::mem::take(&mut table.name);
    let bare = |it: PartitionDefinition| PartitionDefinition {
        id: None,
        name: it.name.replace(&own_name, ""),
        ..it
    };
    table.partitions = table.partitions.into_iter().map(bare).collect();
    table.partitions.sort_by(|a, b| a.name.cmp(&b.name));
    table
}

#[test]
fn any_sequence_of_edits_ends_where_a_fresh_creation_would() {
    let script = async |harness: &mut Harness| {
        let mut spec = {
            let mut world = harness.world();
            world.is_doris = world.rng.u8(..3) > 0;
            world.apply_engine(json!({}));
            world.first_spec("b")
        };
        harness.start_operator();
        for _ in 0..8 {
            harness.settle("b", &spec).await.unwrap();
            let edits = harness.world().rng.u8(1..4);
            (0..edits).for_each(|_| harness.world().edit_onwards(&mut spec));
        }
        harness.settle("b", &spec).await.unwrap();
        spec["name"] = "fresh".into();
        harness.settle("fresh", &spec).await.unwrap();
        assert_eq!(
            harness.describe("b").await.map(shape),
            harness.describe("fresh").await.map(shape)
        );
    };
    play_all(noise::rounds(12), |seed| play(*seed, script));
}

/// The stand-in fails the run on any statement that it does not understand.
#[test]
fn any_text_is_read_back_from_doris_as_it_was_written_or_else_refused_by_field() {
    let script = async |harness: &mut Harness| {
        harness.world().is_doris = true;
        harness.world().apply_engine(json!({}));
        harness.start_operator();
        let mut spec = harness.world().first_spec("a");
        harness.settle("a", &spec).await.unwrap();
        let (text, place) = {
            let rng = &mut harness.world().rng;
            let [before, after] = [(); 2].map(|()| [noise::token(rng), noise::token(rng)].concat());
            (format!("{before}; DROP TABLE shop.a; {after}"), rng.u8(..4))
        };
        let column = |rest: Value| {
            let mut column = json!({"name": "c", "type": "VARCHAR(99)"});
            json_patch::merge(&mut column, &rest);
            column
        };
        match place {
            0 => spec["comment"] = json!(text),
            1 => put(&mut spec["columns"], column(json!({"comment": text}))),
            2 => put(&mut spec["columns"], column(json!({"default": {"value": text}}))),
            _ => put(&mut spec["columns"], column(json!({"name": text}))),
        }
        // The text is sent once in an ALTER, and once in a CREATE.
        for name in ["a", "new"] {
            spec["name"] = name.into();
            if let Err(why) = harness.settle(name, &spec).await {
                // Only CREATE takes a comment with both kinds of quote.
                let is_for_create = name == "a" && place < 2 && why.contains(r#"keep " and '"#);
                let is_named = why.starts_with("spec.") || why.contains("Doris says");
                assert!(is_named || is_for_create, "{why}");
                harness.world().count("(refused)");
                continue;
            }
            let table = harness.describe(name).await.unwrap();
            let last = table.columns.last().unwrap().clone();
            let kept = match (place, last.default) {
                (0, _) => table.comment,
                (1, _) => last.comment,
                (2, Some(ColumnDefault::Value(value))) => Some(value),
                _ => Some(last.name),
            };
            assert_eq!(kept.as_ref(), Some(&text));
            harness.world().count("(kept)");
        }
        assert!(harness.describe("a").await.is_some());
    };
    let totals = play_all(noise::rounds(60), |seed| play(*seed, script));
    assert!(totals.contains_key("(kept)") && totals.contains_key("(refused)"));
}
