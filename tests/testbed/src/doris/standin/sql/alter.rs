//! Parses what follows the name in ALTER TABLE.

use super::{
    Action, Change, Clause, Place, Timeout, create,
    tokens::{Parsed, Tokens},
};

pub fn action(t: &mut Tokens) -> Parsed<Action> {
    if let Some(with) = t.after("REPLACE WITH TABLE", Tokens::identifier)? {
        let swap = t.properties()?.get("swap").is_none_or(|swap| swap == "true");
        return Ok(Action::Replace { with, swap });
    }
    let mut timeout = None;
    let clauses = if t.eat("ADD ROLLUP") {
        t.several(|t| {
            let (name, columns) = create::rollup(t)?;
            read_timeout(t, &mut timeout).map(|()| Clause::AddRollup(name, columns))
        })?
    } else if t.eat("DROP ROLLUP") {
        t.several(|t| t.identifier().map(Clause::DropRollup))?
    } else {
        t.several(|t| clause(t, &mut timeout))?
    };
    Ok(Action::Alter(clauses, timeout))
}

fn clause(t: &mut Tokens, timeout: &mut Timeout) -> Parsed<Clause> {
    Ok(if t.eat("RENAME COLUMN") {
        Clause::RenameColumn(t.identifier()?, t.identifier()?)
    } else if t.eat("RENAME PARTITION") {
        Clause::RenamePartition(t.identifier()?, t.identifier()?)
    } else if t.eat("RENAME ROLLUP") {
        Clause::RenameRollup(t.identifier()?, t.identifier()?)
    } else if t.eat("RENAME") {
        Clause::Rename(t.identifier()?)
    } else if t.eat("MODIFY COMMENT") {
        Clause::Comment(t.string()?)
    } else if t.eat("SET") {
        let properties = t.pairs()?;
        match properties.get("bloom_filter_columns").filter(|_| properties.len() == 1) {
            Some(columns) => Clause::Schema(Change::BloomFilter(columns.clone())),
            None => Clause::Set(properties),
        }
    } else if t.eat("ADD PARTITION") {
        let if_absent = t.eat("IF NOT EXISTS");
        let name = t.identifier()?;
        let bounds = create::bounds(t)?;
        let own = t.after("DISTRIBUTED BY", create::distribution)?;
        Clause::AddPartition { name, bounds, buckets: own.map(|own| own.buckets), if_absent }
    } else if t.eat("DROP PARTITION") {
        let if_present = t.eat("IF EXISTS");
        Clause::DropPartition { if_present, name: t.identifier()?, force: t.eat("FORCE") }
    } else if t.eat("ADD TEMPORARY PARTITION") {
        Clause::AddTemporaryPartition(t.identifier()?, create::bounds(t)?)
    } else if t.eat("DROP TEMPORARY PARTITION") {
        Clause::DropTemporaryPartition(t.identifier()?)
    } else if t.eat("MODIFY PARTITION") {
        let some =
            |t: &mut Tokens| t.identifier().map(|one| vec![one]).or_else(|_| t.identifiers());
        let names = if t.eat("( * )") { None } else { Some(some(t)?) };
        t.expect("SET")?;
        Clause::ModifyPartitions(names, t.pairs()?)
    } else if t.eat("MODIFY DISTRIBUTION DISTRIBUTED BY") {
        Clause::Distribute(create::distribution(t)?)
    } else if t.eat("ADD INDEX") {
        let name = t.identifier()?;
        Clause::Schema(Change::AddIndex(create::index(t, name)?))
    } else if t.eat("DROP INDEX") {
        Clause::Schema(Change::DropIndex { if_present: t.eat("IF EXISTS"), name: t.identifier()? })
    } else if let Ok((column, comment)) = t.attempt(column_comment) {
        Clause::CommentColumn(column, comment)
    } else {
        let change = column_change(t)?;
        read_timeout(t, timeout)?;
        Clause::Schema(change)
    })
}

fn column_comment(t: &mut Tokens) -> Parsed<(String, String)> {
    t.expect("MODIFY COLUMN")?;
    let column = t.identifier()?;
    t.expect("COMMENT")?;
    Ok((column, t.string()?))
}

fn column_change(t: &mut Tokens) -> Parsed<Change> {
    Ok(if t.eat("ADD COLUMN") {
        Change::AddColumn(create::column(t)?, place(t)?)
    } else if t.eat("MODIFY COLUMN") {
        Change::ModifyColumn(create::column(t)?, place(t)?)
    } else if t.eat("DROP COLUMN") {
        Change::DropColumn(t.identifier()?)
    } else {
        t.expect("ORDER BY")?;
        Change::Reorder(t.identifiers()?)
    })
}

fn place(t: &mut Tokens) -> Parsed<Option<Place>> {
    if t.eat("FIRST") {
        return Ok(Some(Place::First));
    }
    Ok(t.after("AFTER", Tokens::identifier)?.map(Place::After))
}

fn read_timeout(t: &mut Tokens, timeout: &mut Timeout) -> Parsed<()> {
    for (key, value) in t.properties()? {
        match value.parse() {
            Ok(seconds) if key == "timeout" => *timeout = Some(seconds),
            _ => return t.give_up(),
        }
    }
    Ok(())
}
