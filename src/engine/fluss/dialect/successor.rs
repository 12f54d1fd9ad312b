//! The steps by which a person moves a Fluss table's rows and clients to its successor.

use crate::{
    schema::{Column, Instruction, Succession},
    sql::quote,
};

pub fn instructions(succession: &Succession<'_>) -> Vec<Instruction> {
    let Succession { old_path, new_path, old, new } = succession;
    let mut copy = format!(
        "Stop the jobs that write to {old_path}, and copy its rows with Flink. That job does not end \
         by itself, so cancel it once it has read them all.{}",
        succession.caveats()
    );
    if !old.key.is_empty() && new.definition.key.is_empty() {
        copy +=
            " Flink sends no updates to a table without a key, so this takes a job of your own.";
    }
    if new.definition.columns.iter().any(|column| column.auto_increment) {
        copy += " Fluss numbers the rows anew.";
    }
    vec![
        Instruction::new(copy, Some(statement(succession))),
        Instruction::new(format!("Point the writers and the readers at {new_path}."), None),
        Instruction::new(
            format!(
                "To drop {old_path}, give its Table deletionPolicy: Drop, and then delete that Table."
            ),
            None,
        ),
    ]
}

/// Fluss takes a list of columns for a partial update, so there is one only if it must leave out a
/// column that Fluss numbers.
fn statement(succession: &Succession<'_>) -> String {
    let all = &succession.new.definition.columns;
    let written = Vec::from_iter(all.iter().filter(|column| !column.auto_increment));
    let value = |new: &&Column| match succession.source(new) {
        Some(old) if old.data_type.kind == new.data_type.kind => quote(&old.name),
        Some(old) => format!("CAST({} AS {})", quote(&old.name), new.data_type.kind),
        None => format!("CAST(NULL AS {})", new.data_type.kind),
    };
    let mut target = succession.new_path.quoted();
    if written.len() < all.len() {
        target +=
            &format!(" ({})", Vec::from_iter(written.iter().map(|it| quote(&it.name))).join(", "));
    }
    format!(
        "INSERT INTO {target} SELECT {} FROM {} /*+ OPTIONS('scan.startup.mode' = 'full') */",
        Vec::from_iter(written.iter().map(value)).join(", "),
        succession.old_path.quoted()
    )
}
