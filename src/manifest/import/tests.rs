//! Checks what `import` writes for a live table, and what it leaves out.

use std::sync::LazyLock;

use super::*;
use crate::{
    engine::doris::DorisDialect,
    plan::fixtures::{created, furnished},
    schema::{Definition, TypeKind},
};

/// Returns the manifest's spec, and what was left out, once `edit` has changed the furnished table.
fn imported(edit: impl FnOnce(&mut Definition)) -> (Value, Vec<String>) {
    static ADMISSION: LazyLock<Admission> = LazyLock::new(Admission::new);
    let mut live = created(&furnished(json!({})), &DorisDialect::ANY);
    edit(&mut live.definition);
    let heading = Heading { name: "t", namespace: None, engine_ref: &json!({"name": "e"}) };
    let path = TablePath { database: "shop".into(), table: live.definition.name.clone() };
    let Imported { mut manifest, left_out } =
        import(&heading, &path, &live, (&DorisDialect::ANY, &ADMISSION)).unwrap();
    let what = |line: String| line.split(':').next().unwrap().into();
    (manifest["spec"].take(), left_out.into_iter().map(what).collect())
}

#[test]
fn a_name_is_written_only_where_it_differs() {
    let (spec, left_out) = imported(|_| ());
    assert!(spec["name"].is_null() && spec["columns"][3]["name"] == "m" && left_out.is_empty());
    assert_eq!(imported(|table| table.name = "T".into()).0["name"], "T");
}

#[test]
fn the_smallest_part_that_would_be_refused_is_left_out_and_named() {
    let unquotable = || Some("a\\b".to_owned());
    let left_out = |edit: &dyn Fn(&mut Definition)| imported(edit).1;
    assert_eq!(
        left_out(&|it| it.columns[2].comment = unquotable()),
        [r#"spec.columns["n"].comment"#]
    );
    assert_eq!(left_out(&|it| it.comment = unquotable()), ["spec.comment"]);
    assert_eq!(
        left_out(&|it| _ = it.properties.insert("a/b".into(), "\"".into())),
        ["spec.properties.a/b"]
    );
    assert_eq!(
        left_out(&|it| _ = it.properties.insert("token".into(), "x".into())),
        [r#"property "token""#]
    );
    let twice =
        left_out(&|it| it.columns[2..].iter_mut().for_each(|column| column.comment = unquotable()));
    assert_eq!(twice, [r#"spec.columns["n"].comment"#, r#"spec.columns["m"].comment"#]);
    let unknown = left_out(&|it| {
        it.columns[1].data_type.kind = TypeKind::Unknown;
        it.columns[1].comment = Some("harmless".into());
    });
    assert_eq!(unknown, [r#"spec.columns["shop"]"#, "spec.columns"]);
}

#[test]
fn what_is_not_there_cannot_be_left_out() {
    assert_eq!(without(&json!({"spec": {"columns": ["a"]}}), "/spec/columns/1"), None);
}
