use serde_json::{Value, json};

use super::*;
use crate::{
    api::{AlterJob, Table},
    decide::script::{self, Script},
    driver::{DorisDialect, FlussDialect},
    model::{LiveTable, Marker, PartitionId, TableId, TableState},
};

fn table(spec: &Value) -> Table {
    let mut whole = json!({"engineRef": {"name": "e"}, "database": "shop"});
    json_patch::merge(&mut whole, spec);
    serde_json::from_value(json!({"metadata": {"name": "t", "uid": "u"}, "spec": whole})).unwrap()
}

/// A table that goes wherever its plans take it.
struct Subject {
    live: LiveTable,
    past: Past,
    dialect: &'static dyn Dialect,
}

impl Subject {
    fn created(spec: &Value, dialect: &'static dyn Dialect) -> Self {
        let declared = table(spec).declaration(dialect).unwrap();
        let mut definition = dialect.align(declared, &Definition::default()).definition;
        (1..)
            .zip(&mut definition.partitions)
            .for_each(|(id, partition)| partition.id = Some(PartitionId(id)));
        let (marker, state, schema_version) = (Marker::None, TableState::Normal, "1".into());
        let live = LiveTable {
            id: TableId(7),
            definition,
            marker,
            state,
            schema_version,
            in_lake: false,
            unmodelled: Vec::new(),
        };
        let mut subject = Self { live, past: Past::default(), dialect };
        assert_eq!(subject.diff(spec), Diff::default());
        subject
    }

    fn diff(&mut self, spec: &Value) -> Diff {
        let declared = table(spec).declaration(self.dialect).unwrap();
        self.past.record(&declared, &self.live.definition, self.dialect);
        compare(&declared, &self.live.definition, &self.past, self.dialect)
    }

    /// The changes go by way of an AlterJob's manifest, as they do in the operator.
    #[track_caller]
    fn converge(&mut self, spec: &Value) -> Script {
        let diff = self.diff(spec);
        assert_eq!(diff.impossible, [""; 0], "{spec}");
        let job: AlterJob =
            serde_json::from_value(table(spec).job("j", &diff.changes, self.dialect)).unwrap();
        let script =
            script::write(&job.changes(self.dialect).unwrap(), "shop", &self.live, self.dialect);
        let script = script.unwrap_or_else(|why| panic!("{why}: {spec}"));
        self.live.definition = script.result.clone();
        assert_eq!(self.diff(spec).changes, [], "{spec}");
        script
    }
}

fn pick(dice: &mut fastrand::Rng, choices: &[Value]) -> Value {
    dice.choice(choices).unwrap().clone()
}

/// One of many specs, none of which asks for anything to be absent.
fn any_doris_spec(dice: &mut fastrand::Rng) -> Value {
    let name =
        pick(dice, &[json!({"name": "memo"}), json!({"name": "note", "previousName": "memo"})]);
    let mut text =
        json!({"type": pick(dice, &[json!("VARCHAR(8)"), json!("varchar(64)"), json!("TEXT")])});
    json_patch::merge(&mut text, &name);
    let mut columns = vec![
        json!({"name": "id", "type": "INT"}),
        json!({"name": "n", "type": pick(dice, &[json!("INT"), json!("BIGINT NOT NULL")]), "comment": dice.u8(..2).to_string()}),
        text,
    ];
    let mut key = vec!["id"];
    if dice.bool() {
        columns.push(json!({"name": "shop", "type": "INT", "default": {"value": 0}}));
        key.push("shop");
    }
    let partitions =
        [json!([{"name": "a", "to": 10}]), json!([{"name": "b", "from": 10, "to": "MAXVALUE"}])];
    json!({
        "name": pick(dice, &[json!("t"), json!("u")]),
        "columns": columns,
        "duplicateKey": key,
        "bucketKey": ["id"],
        "buckets": dice.u8(1..3),
        "replicas": dice.u8(1..3),
        "partitioning": {"columns": ["id"], "partitions": pick(dice, &partitions)},
        "indexes": pick(dice, &[json!([]), json!([{"name": "i", "columns": ["n"]}]), json!([{"name": "i", "columns": [name["name"]]}])]),
        "rollups": pick(dice, &[json!([]), json!([{"name": "r", "columns": [name["name"], "id"]}])]),
        "properties": pick(dice, &[json!({}), json!({"store_row_column": true}), json!({"store_row_column": "FALSE"})]),
    })
}

#[test]
fn after_any_plan_the_next_is_empty_and_no_revert_loses_data() {
    for seed in 0..300 {
        let dice = &mut fastrand::Rng::with_seed(seed);
        let mut subject = Subject::created(&any_doris_spec(dice), &DorisDialect);
        for _ in 0..5 {
            let spec = any_doris_spec(dice);
            assert_eq!(subject.converge(&spec).digest, None, "{spec}");
        }
    }
}

#[test]
fn narrowing_is_planned_only_for_a_type_that_the_spec_never_had() {
    let price = |kind: &str| json!({"columns": [{"name": "id", "type": "INT"}, {"name": "p", "type": kind}]});
    let mut subject = Subject::created(&price("DECIMAL(10,2)"), &DorisDialect);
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
    let live = Subject::created(&spec, &DorisDialect).live;
    let digest = |change: &Change, edit: fn(&mut LiveTable)| {
        let mut live = live.clone();
        edit(&mut live);
        script::write(std::slice::from_ref(change), "shop", &live, &DorisDialect)
            .unwrap()
            .digest
            .unwrap()
    };
    let (partition, column) = (Change::DropPartition("eu".into()), Change::DropColumn("n".into()));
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
        let dice = &mut fastrand::Rng::with_seed(seed);
        let mut spec = || {
            let mut columns = vec![json!({"name": "id", "type": "INT"})];
            for name in ["a", "b", "c"] {
                let states = [
                    json!({"name": name, "expression": "1"}),
                    json!({"name": name, "absent": true}),
                    json!(null),
                ];
                columns.push(pick(dice, &states));
            }
            columns.push(pick(dice, &[json!({"name": "more", "type": "INT"}), json!(null)]));
            columns.retain(Value::is_object);
            dice.shuffle(&mut columns);
            json!({"columns": columns})
        };
        let mut subject = Subject::created(&spec(), &FlussDialect);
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
fn a_renamed_column_takes_its_properties_with_it() {
    let spec = |column: Value| {
        let properties = json!({"function_column.sequence_col": column["name"]});
        json!({"columns": [{"name": "id", "type": "INT"}, column], "primaryKey": ["id"], "properties": properties})
    };
    let mut subject = Subject::created(&spec(json!({"name": "v", "type": "INT"})), &DorisDialect);
    let script = subject.converge(&spec(json!({"name": "w", "type": "INT", "previousName": "v"})));
    assert_eq!(script.lines.len(), 1);
}

#[test]
fn retention_that_the_spec_stops_naming_is_reported_and_auto_buckets_stay() {
    let spec = |auto: Value, buckets: Value| {
        let partitioning = json!({"columns": ["day"], "auto": auto});
        json!({"columns": [{"name": "day", "type": "DATE"}], "bucketKey": ["day"], "buckets": buckets, "partitioning": partitioning})
    };
    let mut subject =
        Subject::created(&spec(json!({"retention": 7}), json!("Auto")), &DorisDialect);
    let diff = subject.diff(&spec(json!({}), json!(4)));
    assert_eq!(diff.drift, [r#"property "dynamic_partition.start" is not in the spec"#]);
    let refusal = script::write(&diff.changes, "shop", &subject.live, &DorisDialect).unwrap_err();
    assert!(refusal.contains("between a number of buckets and Auto"), "{refusal}");
}
