use serde_json::{Value, json};

use super::*;
use crate::{
    api::AlterJob,
    engine::{doris::DorisDialect, fluss::FlussDialect},
    plan::{
        fixtures::{created, furnished, me, merged, table},
        statements,
        statements::{PlannedStep, StatementPlan},
    },
    schema::{LiveTable, Marker, Owner, PartitionId, TableId},
};

/// A table under test, to which each plan is applied.
struct Subject {
    live: LiveTable,
    past: Past,
    dialect: &'static dyn Dialect,
}

impl Subject {
    fn created(spec: &Value, dialect: &'static dyn Dialect) -> Self {
        let mut subject = Self { live: created(spec, dialect), past: Past::default(), dialect };
        assert_eq!(subject.diff(spec), Diff::default());
        subject
    }

    fn diff(&mut self, spec: &Value) -> Diff {
        let declared = table(spec).declaration(self.dialect).unwrap();
        let spec = (&declared, Management::Full);
        remember_and_compare(spec, &self.live, &mut self.past, self.dialect, Timestamp::UNIX_EPOCH)
    }

    /// Plans for `spec` and applies the plan. The changes go through an AlterJob's manifest, as
    /// they do in the operator.
    #[track_caller]
    fn converge(&mut self, spec: &Value) -> StatementPlan {
        let diff = self.diff(spec);
        assert_eq!(diff.impossible, [""; 0], "{spec}");
        let job: AlterJob =
            serde_json::from_value(table(spec).job("j", &diff.changes, self.dialect)).unwrap();
        let plan =
            statements::plan(&job.changes(self.dialect).unwrap(), "shop", &self.live, self.dialect);
        let plan = plan.unwrap_or_else(|why| panic!("{why}: {spec}"));
        self.live.definition = plan.result.clone();
        assert_eq!(self.diff(spec).changes, [], "{spec}");
        plan
    }
}

fn pick(rng: &mut fastrand::Rng, choices: &[Value]) -> Value {
    rng.choice(choices).unwrap().clone()
}

/// Returns a random spec that asks for nothing to be absent.
fn any_doris_spec(rng: &mut fastrand::Rng) -> Value {
    let name =
        pick(rng, &[json!({"name": "memo"}), json!({"name": "note", "previousName": "memo"})]);
    let mut text =
        json!({"type": pick(rng, &[json!("VARCHAR(8)"), json!("varchar(64)"), json!("TEXT")])});
    json_patch::merge(&mut text, &name);
    let mut columns = vec![
        json!({"name": "id", "type": "INT"}),
        json!({"name": "n", "type": pick(rng, &[json!("INT"), json!("BIGINT NOT NULL")]), "comment": rng.u8(..2).to_string()}),
        text,
    ];
    let mut key = vec!["id"];
    if rng.bool() {
        columns.push(json!({"name": "shop", "type": "INT", "default": {"value": 0}}));
        key.push("shop");
    }
    let partitions =
        [json!([{"name": "a", "to": 10}]), json!([{"name": "b", "from": 10, "to": "MAXVALUE"}])];
    json!({
        "name": pick(rng, &[json!("t"), json!("u")]),
        "columns": columns,
        "duplicateKey": key,
        "bucketKey": ["id"],
        "buckets": rng.u8(1..3),
        "replicas": rng.u8(1..3),
        "partitioning": {"columns": ["id"], "partitions": pick(rng, &partitions)},
        "indexes": pick(rng, &[json!([]), json!([{"name": "i", "columns": ["n"]}]), json!([{"name": "i", "columns": [name["name"]]}])]),
        "rollups": pick(rng, &[json!([]), json!([{"name": "r", "columns": [name["name"], "id"]}])]),
        "properties": pick(rng, &[json!({}), json!({"disable_auto_compaction": true}), json!({"disable_auto_compaction": "FALSE"})]),
    })
}

#[test]
fn after_any_plan_the_next_is_empty_and_no_revert_loses_a_row() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut subject = Subject::created(&any_doris_spec(rng), &DorisDialect::ANY);
        for _ in 0..5 {
            let spec = any_doris_spec(rng);
            let loses =
                |line: &&PlannedStep| line.effect.as_ref().is_some_and(|it| it.is_destructive);
            for PlannedStep { subject, .. } in subject.converge(&spec).lines.iter().filter(loses) {
                assert!(
                    [r#"index "i""#, r#"rollup "r""#, "the replica count"].contains(&&**subject),
                    "{subject}: {spec}"
                );
            }
            assert!(!subject.diff(&spec).drift.concat().contains("comes after"), "{spec}");
        }
    }
}

#[test]
fn narrowing_is_planned_only_for_a_type_that_the_spec_never_had() {
    let price = |kind: &str| json!({"columns": [{"name": "id", "type": "INT"}, {"name": "p", "type": kind}]});
    let mut subject = Subject::created(&price("DECIMAL(10,2)"), &DorisDialect::ANY);
    assert_eq!(subject.converge(&price("DECIMAL(14,2)")).digest, None);
    assert_eq!(subject.converge(&price("DECIMAL(10,2)")).lines, []);
    assert!(subject.converge(&price("DECIMAL(12,2)")).digest.is_some());
}

#[test]
fn a_digest_is_fixed_and_covers_what_is_lost() {
    let spec = json!({
        "columns": [{"name": "id", "type": "INT"}, {"name": "n", "type": "INT"}],
        "partitioning": {"columns": ["id"], "partitions": [{"name": "eu", "to": 1}]},
    });
    let live = Subject::created(&spec, &DorisDialect::ANY).live;
    let digest = |change: &Change, edit: fn(&mut LiveTable)| {
        let mut live = live.clone();
        edit(&mut live);
        statements::plan(std::slice::from_ref(change), "shop", &live, &DorisDialect::ANY)
            .unwrap()
            .digest
            .unwrap()
    };
    let partition = Change::DropPartition("eu".into());
    let column = Change::DropColumn("n".into());
    assert_eq!(digest(&partition, |_| {}), "d940b4d30f99");
    assert_ne!(digest(&partition, |live| live.id = TableId(8)), digest(&partition, |_| {}));
    for change in [partition, Change::Truncate(Vec::new())] {
        let replaced =
            digest(&change, |live| live.definition.partitions[0].id = Some(PartitionId(2)));
        assert_ne!(replaced, digest(&change, |_| {}));
    }
    assert_ne!(digest(&column, |live| live.schema_version = "2".into()), digest(&column, |_| {}));
}

#[test]
fn flink_can_open_the_table_after_any_change_to_its_computed_columns() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut spec = || {
            let mut columns = vec![json!({"name": "id", "type": "INT"})];
            for name in ["a", "b", "c"] {
                let states = [
                    json!({"name": name, "expression": "1"}),
                    json!({"name": name, "absent": true}),
                    json!(null),
                ];
                columns.push(pick(rng, &states));
            }
            columns.push(pick(rng, &[json!({"name": "more", "type": "INT"}), json!(null)]));
            columns.retain(Value::is_object);
            // Only the computed columns can change places.
            let stored = Vec::from_iter(columns.iter().filter(|it| it["type"] == "INT").cloned());
            rng.shuffle(&mut columns);
            let places = columns.iter_mut().filter(|it| it["type"] == "INT");
            places.zip(stored).for_each(|(place, column)| *place = column);
            json!({"columns": columns})
        };
        let mut subject = Subject::created(&spec(), &FlussDialect::ANY);
        for _ in 0..4 {
            let table = subject.converge(&spec()).result;
            let position =
                |key: &String| key.strip_prefix("schema.")?.strip_suffix(".name")?.parse().ok();
            let positions: Vec<usize> = table.properties.keys().filter_map(position).collect();
            assert!(
                positions.iter().all(|at| *at < table.columns.len() + positions.len()),
                "{table:?}"
            );
            assert_eq!(table.properties.len(), 2 * positions.len());
        }
    }
}

#[test]
fn an_expression_goes_with_the_spec_only_if_tablekeeper_added_it() {
    let spec = |names: &[&str]| {
        let computed = names.iter().map(|name| json!({"name": name, "expression": "ts"}));
        let stored = json!({"name": "ts", "type": "TIMESTAMP(3)"});
        json!({"columns": Vec::from_iter([stored].into_iter().chain(computed))})
    };
    let marked = |names| {
        merged(spec(names), &json!({"watermark": {"column": "ours", "expression": "ours"}}))
    };
    let mut subject = Subject {
        live: created(&spec(&["theirs"]), &FlussDialect::ANY),
        past: Past::default(),
        dialect: &FlussDialect::ANY,
    };
    subject.live.marker = Marker::Owner(Owner { created: false, ..me() });
    subject.converge(&marked(&["theirs", "ours"]));
    let left = FlussDialect::ANY.with_expressions(&subject.converge(&spec(&[])).result);
    assert_eq!(
        (left.column_names(), &left.watermark),
        (vec![&"ts".into(), &"theirs".into()], &None)
    );

    subject.converge(&marked(&["theirs", "ours"]));
    subject.past.watermark = false;
    assert!(subject.diff(&spec(&["theirs"])).invalid.unwrap().problem.contains("watermark uses"));
}

#[test]
fn a_renamed_column_takes_its_properties_with_it() {
    let spec = |column: Value| {
        let properties = json!({"function_column.sequence_col": column["name"]});
        json!({"columns": [{"name": "id", "type": "INT"}, column], "primaryKey": ["id"], "properties": properties})
    };
    let mut subject =
        Subject::created(&spec(json!({"name": "v", "type": "INT"})), &DorisDialect::ANY);
    let plan = subject.converge(&spec(json!({"name": "w", "type": "INT", "previousName": "v"})));
    assert_eq!(plan.lines.len(), 1);
}

#[test]
fn retention_that_the_spec_stops_naming_is_lifted_and_auto_buckets_stay() {
    let spec = |auto: Value, buckets: Value| {
        let partitioning = json!({"columns": ["day"], "auto": auto});
        json!({"columns": [{"name": "day", "type": "DATE"}], "bucketKey": ["day"], "buckets": buckets, "partitioning": partitioning})
    };
    let mut subject =
        Subject::created(&spec(json!({"retention": 7}), json!("Auto")), &DorisDialect::ANY);
    let diff = subject.diff(&spec(json!({}), json!(4)));
    assert!(subjects(&diff).contains(&r#"property "dynamic_partition.start""#.into()));
    let refusal =
        statements::plan(&diff.changes, "shop", &subject.live, &DorisDialect::ANY).unwrap_err();
    assert!(refusal.contains("between a number of buckets and Auto"), "{refusal}");

    let endless = spec(json!({}), json!("Auto"));
    assert_eq!(subject.converge(&endless).digest, None);
    subject.live.definition.properties.insert("dynamic_partition.start".into(), "-9".into());
    assert_eq!(subject.diff(&endless).changes, [], "what is set by hand later is left alone");
}

fn with_columns(columns: Value) -> Value {
    let id = json!({"name": "id", "type": "INT"});
    json!({"columns": Vec::from_iter([&id].into_iter().chain(columns.as_array().unwrap()))})
}

#[test]
fn an_old_name_is_taken_back_only_by_a_revert() {
    let named = |name: &str, kind: &str| with_columns(json!([{"name": name, "type": kind}]));
    let renamed = with_columns(json!([{"name": "old", "previousName": "a", "type": "INT"}]));
    let next = |specs: &[Value]| {
        let mut subject = Subject::created(&named("a", "INT"), &DorisDialect::ANY);
        subject.converge(&renamed);
        let last = specs.iter().map(|spec| subject.converge(spec)).last().unwrap();
        last.lines[0].effect.clone().unwrap().statement
    };
    assert!(next(&[named("a", "INT")]).contains("RENAME COLUMN"));
    assert!(next(&[named("a", "BIGINT")]).contains("ADD COLUMN"));
    assert!(next(&[with_columns(json!([])), named("a", "INT")]).contains("ADD COLUMN"));
}

#[test]
fn a_column_that_has_gone_is_not_added_again_under_any_spelling() {
    let spec = with_columns(json!([{"name": "Note", "type": "INT"}]));
    let mut subject = Subject::created(
        &with_columns(json!([{"name": "note", "type": "INT"}])),
        &DorisDialect::ANY,
    );
    assert_eq!(subject.diff(&spec), Diff::default());
    subject.live.definition.columns.pop();
    let renamed = with_columns(json!([{"name": "memo", "previousName": "Note", "type": "INT"}]));
    for spec in [&spec, &renamed] {
        let diff = subject.diff(spec);
        assert_eq!((diff.changes, diff.vanished), (vec![], vec![Part::Column("Note".into())]));
    }
    // Taking the column out of the spec and reverting that must not bring it back empty either.
    subject.diff(&with_columns(json!([])));
    assert_eq!(subject.diff(&spec).vanished, [Part::Column("Note".into())]);
}

/// Compares the furnished table with its own spec after these changes.
fn diff_to(changes: Value) -> Diff {
    Subject::created(&furnished(json!({})), &DorisDialect::ANY).diff(&furnished(changes))
}

fn subjects(diff: &Diff) -> Vec<String> {
    diff.changes.iter().flat_map(Change::subjects).collect()
}

fn ints(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name, "type": "INT"})).collect()
}

#[test]
fn what_the_spec_does_not_name_is_reported_and_kept() {
    let partitioning = json!({"partitions": [{"name": "a", "to": 10}]});
    let diff = diff_to(json!({
        "columns": ints(&["id", "shop", "n"]),
        "indexes": [], "rollups": [], "properties": null, "partitioning": partitioning,
    }));
    let drift = [
        r#"rollup "r" is not in the spec"#,
        r#"index "i" is not in the spec"#,
        r#"column "m" is not in the spec"#,
        r#"property "disable_auto_compaction" is not in the spec"#,
    ];
    let extras = vec!["the spec does not name partition b".into()];
    assert_eq!(diff, Diff { drift: drift.map(String::from).into(), extras, ..Diff::default() });
    assert_eq!(diff_to(json!({"partitioning": {"partitions": []}})), Diff::default());
}

#[test]
fn what_the_spec_calls_absent_is_dropped_after_whatever_depends_on_it() {
    let absent = |name| json!({"name": name, "absent": true});
    let mut columns = ints(&["id", "shop"]);
    columns.as_array_mut().unwrap().extend([absent("n"), absent("m"), absent("never")]);
    let diff = diff_to(json!({
        "columns": columns, "indexes": [absent("i")], "rollups": [absent("r")],
        "properties": null, "unsetProperties": ["disable_auto_compaction"],
        "partitioning": {"partitions": [{"name": "a", "to": 10}, absent("b")]},
    }));
    let order = r#"rollup "r", index "i", property "disable_auto_compaction", column "n", column "m", partition "b""#;
    assert_eq!((subjects(&diff).join(", "), diff.drift), (order.into(), vec![]));
}

#[test]
fn settings_change_and_an_index_is_rebuilt_for_more_than_its_comment() {
    let diff = diff_to(json!({"comment": "new", "buckets": 3, "replicas": 2}));
    assert_eq!(subjects(&diff), ["the comment", "the bucket count", "the replica count"]);
    assert_eq!(
        diff_to(json!({"comment": null, "buckets": null, "replicas": null})),
        Diff::default()
    );

    let diff = diff_to(json!({"indexes": [{"name": "i", "columns": ["n"], "comment": "why"}]}));
    assert_eq!(
        (diff.changes, diff.drift),
        (vec![], vec![r#"index "i" has another comment"#.into()])
    );
    let diff = diff_to(json!({"indexes": [{"name": "i", "columns": ["m"]}]}));
    assert!(matches!(diff.changes[..], [Change::DropIndex(_), Change::AddIndex(_)]));
    let diff = diff_to(json!({"rollups": [{"name": "r", "columns": ["n", "id"]}]}));
    assert!(matches!(diff.changes[..], [Change::DropRollup(_), Change::AddRollup(_)]));
}

#[test]
fn a_layout_that_no_change_can_give_is_named() {
    let other_way = "it is partitioned in another way";
    for (changes, why) in [
        (
            json!({"duplicateKey": ["shop", "id"]}),
            r#"the key is ["id", "shop"], not ["shop", "id"]"#,
        ),
        (
            json!({"duplicateKey": null, "primaryKey": ["id"]}),
            "it has no primary or aggregate key, and the spec has a primary key",
        ),
        (json!({"bucketKey": ["shop"]}), r#"the bucket key is ["id"], not ["shop"]"#),
        (json!({"partitioning": null}), r#"the partition key is ["id"], not []"#),
        (
            json!({"partitioning": {"partitions": [{"name": "a", "to": 9}]}}),
            r#"partition "a" has other bounds"#,
        ),
        (json!({"partitioning": {"type": "List", "partitions": []}}), other_way),
        (
            json!({"columns": ints(&["new", "id", "shop", "n", "m"]), "duplicateKey": ["new", "id", "shop"]}),
            r#"column "new" cannot be added first in the key"#,
        ),
    ] {
        assert_eq!(diff_to(changes).impossible, [why]);
    }
    let clustered =
        |key| json!({"columns": ints(&["id", "n", "m"]), "primaryKey": ["id"], "clusterKey": key});
    let mut subject = Subject::created(&clustered(json!(["n"])), &DorisDialect::ANY);
    assert_eq!(subject.diff(&clustered(json!([]))).impossible, [""; 0]);
    assert_eq!(
        subject.diff(&clustered(json!(["m"]))).impossible,
        [r#"the cluster key is ["n"], not ["m"]"#]
    );
    let by = |auto: Value| json!({"columns": [{"name": "d", "type": "DATE"}], "partitioning": {"columns": ["d"], "auto": auto}});
    let daily = by(json!({"onWrite": true, "unit": "Day"}));
    for live in [by(json!({"onWrite": true, "unit": "Month"})), by(json!({"unit": "Day"}))] {
        assert_eq!(
            Subject::created(&live, &DorisDialect::ANY).diff(&daily).impossible,
            [other_way]
        );
    }
}

#[test]
fn a_spec_without_columns_is_held_only_to_what_it_names() {
    let live = json!({"columns": ints(&["id", "n"]), "primaryKey": ["id"], "partitioning": {"columns": ["id"]}});
    let impossible = |spec| {
        let spec = merged(json!({"management": "Adopt"}), &spec);
        Subject::created(&live, &DorisDialect::ANY).diff(&spec).impossible.len()
    };
    assert_eq!(impossible(json!({})), 0);
    assert_eq!(impossible(json!({"primaryKey": ["id"]})), 0);
    assert_eq!(impossible(json!({"primaryKey": ["id", "n"]})), 1);
    assert_eq!(impossible(json!({"duplicateKey": ["id"]})), 1);
    assert_eq!(impossible(json!({"partitioning": {"columns": ["n"]}})), 1);
    assert_eq!(
        impossible(json!({"columns": ints(&["id", "n"]), "partitioning": {"columns": ["id"]}})),
        1
    );
}

#[test]
fn a_column_that_another_client_widened_is_only_reported() {
    let with = |n: Value| json!({"columns": [{"name": "id", "type": "INT"}, merged(json!({"name": "n"}), &n)]});
    let mut subject = Subject::created(&with(json!({"type": "BIGINT"})), &DorisDialect::ANY);
    let diff = subject.diff(&with(json!({"type": "INT", "nullable": false})));
    assert_eq!(
        diff.drift,
        [r#"column "n" is BIGINT, which is wider than INT"#, r#"column "n" is nullable"#]
    );
    assert_eq!(diff.changes, []);
    assert_eq!(subjects(&subject.diff(&with(json!({"type": "LARGEINT"})))), [r#"column "n""#]);
}

#[test]
fn a_previous_name_is_not_taken_from_a_column_that_the_spec_still_names() {
    let mut subject = Subject::created(&json!({"columns": ints(&["id", "a"])}), &DorisDialect::ANY);
    subject.converge(&json!({"columns": [{"name": "id", "type": "INT"}, {"name": "b", "type": "INT", "previousName": "a"}]}));
    let reverted = subject.diff(&json!({"columns": ints(&["id", "a"])}));
    assert!(matches!(reverted.changes[..], [Change::RenameColumn(_)]));
    let both = subject.diff(&json!({"columns": ints(&["id", "a", "b"])}));
    assert!(matches!(both.changes[..], [Change::AddColumn { .. }]));
}

#[test]
fn a_rename_that_overtakes_another_finds_the_first_name() {
    let named = |name, previous: Value| {
        with_columns(json!([{"name": name, "previousName": previous, "type": "INT"}]))
    };
    let mut subject = Subject::created(&named("a", Value::Null), &DorisDialect::ANY);
    subject.diff(&named("b", json!("a")));
    let rename = Rename { from: "a".into(), to: "c".into() };
    assert_eq!(subject.diff(&named("c", json!("b"))).changes, [Change::RenameColumn(rename)]);
}
