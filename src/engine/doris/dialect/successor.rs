//! The steps by which a person moves a Doris table's rows and name to its successor.

use super::types;
use crate::{
    schema::{Column, Instruction, Succession},
    sql::quote,
};

pub fn instructions(succession: &Succession<'_>) -> Vec<Instruction> {
    let Succession { old_path, new_path, new, .. } = succession;
    let mut copy =
        format!("Stop the loads into {old_path}, and copy its rows.{}", succession.caveats());
    if new.definition.is_partitioned() && !new.definition.partition_scheme.on_write {
        copy += " The successor must have a partition for every row.";
    }
    let swap = format!(
        r#"ALTER TABLE {} REPLACE WITH TABLE {} PROPERTIES ("swap" = "true")"#,
        old_path.quoted(),
        quote(&new_path.table)
    );
    vec![
        Instruction::new(copy, Some(statement(succession))),
        Instruction::new(
            "Delete the successor's Table, which keeps its table. Give this Table suspend: true, and swap the two tables.",
            Some(swap),
        ),
        Instruction::new(
            "Apply this edit with suspend: false, and start the loads. With deletionPolicy: Drop, the Table first asks for an annotation.",
            None,
        ),
        Instruction::new(
            "Drop the old table, which now has the successor's name.",
            Some(format!("DROP TABLE {}", new_path.quoted())),
        ),
    ]
}

fn statement(succession: &Succession<'_>) -> String {
    let pair = |new: &Column| {
        let old = succession.source(new)?;
        let value = if old.data_type.kind == new.data_type.kind {
            quote(&old.name)
        } else {
            format!("CAST({} AS {})", quote(&old.name), types::spell(&new.data_type.kind))
        };
        Some((quote(&new.name), value))
    };
    let (columns, values): (Vec<_>, Vec<_>) =
        succession.new.definition.columns.iter().filter_map(pair).unzip();
    format!(
        "INSERT INTO {} ({}) SELECT {} FROM {}",
        succession.new_path.quoted(),
        columns.join(", "),
        values.join(", "),
        succession.old_path.quoted()
    )
}
