//! Tests how statements are told apart, and that no text makes a parser panic.

use super::*;
use crate::{
    engine::{doris::DorisDialect, fluss::FlussDialect},
    simulation::noise,
};

fn read(dialect: &dyn Dialect, text: &str) -> Vec<String> {
    let describe = |read: Result<(usize, Statement), Refusal>| match read {
        Ok((_, Statement::Create { path, .. })) => format!("create {path}"),
        Ok((_, Statement::Copy { model, .. })) => format!("copy {model}"),
        Ok((_, Statement::Drop(path))) => format!("drop {path}"),
        Ok((_, Statement::Alter(path))) => format!("alter {path}"),
        Ok((_, Statement::Other(what))) => what,
        Err(Refusal { error, .. }) => {
            format!("at {:?}: {}", format!("{:.6}", &text[error.at..]), error.problem)
        }
    };
    Session::new(dialect, None).read(text).map(describe).collect()
}

#[test]
fn a_table_is_in_the_catalog_and_the_database_that_the_script_has_chosen() {
    let script = "CREATE CATALOG f WITH ('type' = 'fluss'); CREATE CATALOG p WITH ('type' = 'paimon');
        USE CATALOG f; CREATE TABLE a (x INT); USE web; CREATE TABLE b (x INT); CREATE TABLE p.web.c (x INT);
        USE p.web; CREATE TABLE f.shop.d (x INT); ALTER TABLE f.shop.d ADD IF NOT EXISTS PARTITION (x = 1);
        ALTER TABLE f.shop.d ADD y INT; DROP TABLE IF EXISTS f.shop.d";
    let expected = [
        "create fluss.a",
        "create web.b",
        r#"table "c", since it is in the catalog "p""#,
        "create shop.d",
        "ALTER TABLE f.shop.d",
        "alter shop.d",
        "drop shop.d",
    ];
    assert_eq!(read(&FlussDialect::ANY, script), expected);
}

#[test]
fn a_missing_semicolon_is_an_error_and_hides_nothing() {
    let read = |script: &str| read(&DorisDialect::ANY, &format!("USE d; {script}"));
    let firsts = [
        "SET a = 1",
        "USE e",
        "SHOW TABLES",
        "CREATE DATABASE e",
        "CREATE VIEW v AS SELECT * FROM t",
        "ALTER TABLE t ADD PARTITION p VALUES LESS THAN ('1')",
        "ALTER TABLE t DROP INDEX i",
        "CREATE TABLE s (a INT)",
    ];
    let seconds = [
        "USE f",
        "SWITCH hive",
        "CREATE TABLE t (a INT)",
        "CREATE OR REPLACE TABLE t AS SELECT 1",
        "ALTER TABLE t ADD COLUMN b INT",
        "DROP TABLE t",
        "CREATE INDEX i ON t (a)",
        "DROP INDEX IF EXISTS i ON t",
    ];
    for first in firsts {
        for second in seconds {
            let script = |end: &str| format!("{first}{end}\n{second}; CREATE TABLE z (a INT)");
            let mut without = read(&script(""));
            let errors = without.extract_if(.., |it| it.ends_with("put a ';' before it")).count();
            assert_eq!((errors, without), (1, read(&script(";"))), "{}", script(""));
        }
    }
}

#[test]
fn words_that_could_open_a_statement_can_be_part_of_one() {
    for script in [
        "SHOW CREATE TABLE t",
        "SHOW BRIEF CREATE TABLE t",
        "SHOW ALTER TABLE COLUMN",
        "CANCEL ALTER TABLE COLUMN FROM t",
        "EXPLAIN VERBOSE CREATE TABLE t AS SELECT 1",
        "ALTER TABLE d.t ADD COLUMN switch INT",
        "ALTER TABLE d.t\nDROP INDEX i",
        "CREATE TABLE d.t (a INT,\nswitch INT\n)",
    ] {
        let read = read(&DorisDialect::ANY, script);
        assert!(read.len() == 1 && !read[0].starts_with("at "), "{script}: {read:?}");
    }
}

#[test]
fn no_clause_that_a_table_cannot_hold_is_dropped() {
    for (rest, cause) in [
        ("LIKE d.u WITH ROLLUP", "another table"),
        ("(a INT) DISTRIBUTED BY RANDOM TTL 7", r#"at "TTL 7""#),
        ("(a INT) COMMENT 'open", "never closed"),
        ("AS SELECT 1", "from a query"),
    ] {
        let read = read(&DorisDialect::ANY, &format!("CREATE TABLE d.t {rest}")).concat();
        assert!(read.starts_with("at ") && read.contains(cause), "{rest}: {read}");
    }
}

#[test]
fn the_opening_words_count_towards_the_limit_on_a_statement() {
    let is_refused = |tokens: usize| {
        let script = format!("DROP TABLE{}", " t".repeat(tokens - 2));
        read(&FlussDialect::ANY, &script).concat().contains("words and symbols")
    };
    assert!(!is_refused(250_000) && is_refused(250_001));
}

#[test]
fn nesting_has_a_limit() {
    for opening in ["(", "f(", "CASE WHEN ", "a[", "ARRAY[", "CAST("] {
        let script = format!("CREATE TABLE d.t (a INT, b AS {}", opening.repeat(50_000));
        assert!(
            read(&FlussDialect::ANY, &script).concat().contains("nested more than 64"),
            "{opening}"
        );
    }
}

#[test]
fn a_damaged_script_gives_tables_or_errors_that_lie_within_it() {
    let expressions = include_str!("../../../tests/e2e/sql/expressions.txt").lines();
    let mut flink = Vec::from_iter(expressions.map(|it| format!("CREATE TABLE t (id INT, {it})")));
    flink.extend(include_str!("../../../tests/e2e/sql/flink.sql").lines().map(String::from));
    let doris = vec![
        include_str!("../../../tests/e2e/sql/doris.sql").to_owned(),
        "CREATE TABLE t (d DATE, s STRUCT<a:INT>) PARTITION BY RANGE (d) (FROM ('2026-01-01') TO ('2026-03-01') INTERVAL 1 WEEK)".into(),
    ];
    for seed in noise::rounds(4000) {
        let dice = &mut fastrand::Rng::with_seed(seed);
        let (dialect, scripts): (&dyn Dialect, _) =
            if dice.bool() { (&FlussDialect::ANY, &flink) } else { (&DorisDialect::ANY, &doris) };
        let script = dice.choice(scripts).unwrap();
        let text = noise::garbled(dice, script);
        for read in Session::new(dialect, Some("d".into())).read(&text) {
            match read {
                Ok((_, Statement::Create { table, .. })) => {
                    assert!(
                        table
                            .declared
                            .column_names()
                            .iter()
                            .all(|it| it.contains('`') || text.contains(*it)),
                        "{text}"
                    );
                    _ = dialect.vet(&table.declared, &Default::default());
                }
                Ok(_) => {}
                Err(Refusal { error, .. }) => assert!(text.is_char_boundary(error.at), "{text}"),
            }
        }
    }
}
