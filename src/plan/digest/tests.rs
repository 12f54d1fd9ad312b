//! Pins the digests that released versions compute. Users have stored them, so none may ever
//! change.

use super::*;
use crate::schema::TableId;

fn nullable(kind: TypeKind) -> DataType {
    DataType { kind, nullable: true }
}

fn every_type() -> DataType {
    use TypeKind::*;
    let inner = || Box::new(DataType { kind: Int, nullable: false });
    let kinds = [
        [Boolean, TinyInt, SmallInt, Int, BigInt, LargeInt, Float, Double].as_slice(),
        &[Decimal { precision: 12, scale: 2 }, Char(1), VarChar(2), String, Binary(3), Bytes],
        &[Date, Time(0), Timestamp(3), TimestampLtz(6), Other("JSON".into()), Unknown],
        &[Array(inner()), Map(inner(), inner())],
    ];
    let field = |kind| Field { name: "f".into(), data_type: nullable(kind), comment: None };
    nullable(Row(kinds.concat().into_iter().map(field).collect()))
}

fn every_change() -> Vec<Change> {
    let name = || String::from("it's \"a\"\\\n\t\u{1b} é e\u{301} 表\u{200b}");
    let pairs = || BTreeMap::from([("a".into(), "1".into()), ("b".into(), name())]);
    let column = |default| Column {
        comment: Some(name()),
        aggregate: Some(Aggregate { function: "sum".into(), parameters: pairs() }),
        default: Some(default),
        on_update: Some("NOW".into()),
        ..Column::new(name(), every_type())
    };
    let partition = |bounds| {
        Change::AddPartition(PartitionDefinition { name: name(), bounds, ..Default::default() })
    };
    let columns = vec![name(), "b".into()];
    vec![
        Change::AddColumn {
            column: column(ColumnDefault::Value("0".into())),
            is_key: true,
            after: Some(name()),
        },
        Change::DropColumn(name()),
        Change::RenameColumn(Rename { from: "a".into(), to: name() }),
        Change::ModifyColumn(column(ColumnDefault::Function("NOW".into()))),
        Change::Properties { set: pairs(), unset: columns.clone() },
        Change::Properties { set: BTreeMap::new(), unset: Vec::new() },
        Change::SetComment(name()),
        Change::SetBuckets(Buckets::Count(4)),
        Change::SetBuckets(Buckets::Auto),
        Change::SetReplicas(3),
        Change::SetPartitionReplicas(3),
        partition(Bounds::Unstated),
        partition(Bounds::Range { from: Vec::new(), to: columns.clone() }),
        partition(Bounds::List(vec![columns.clone(), columns.clone()])),
        Change::DropPartition(name()),
        Change::AddRollup(Rollup { key: Vec::new(), name: name(), columns: columns.clone() }),
        Change::Truncate(columns.clone()),
        Change::AddIndex(Index {
            name: name(),
            columns,
            kind: name(),
            properties: pairs(),
            comment: None,
        }),
        Change::BuildIndex(name()),
        Change::DropIndex(name()),
        Change::DropRollup(name()),
        Change::Rename(name()),
    ]
}

#[test]
fn a_plan_has_the_released_digest() {
    assert_eq!(of_plan("u", 2, &every_change()), "dbbbc2794719");
}

#[test]
fn findings_and_leftovers_have_the_released_digests() {
    let ids = [AssignmentId::Table(TableId(1)), AssignmentId::Partition(PartitionId(2))];
    assert_eq!(
        [of_finding("tables are odd", &ids), of_leftovers(&ids)],
        ["d1009e7a51aa", "d60759e62434"]
    );
}
