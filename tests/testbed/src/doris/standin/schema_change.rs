//! Works out what column and index clauses do to a schema, and whether that takes a job.

use super::{
    Outcome,
    column::{Column, position},
    require,
    sql::{Change, Place},
    table::{Model, Schema, Table},
};

pub struct Plan<'a> {
    table: &'a Table,
    pub schema: Schema,
    pub is_heavy: bool,
}

impl<'a> Plan<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self { table, schema: table.schema.clone(), is_heavy: !table.is_on("light_schema_change") }
    }

    pub fn apply(&mut self, change: Change) -> Outcome {
        match change {
            Change::AddColumn(column, place) => self.add_column(column, place)?,
            Change::DropColumn(name) => self.drop_column(&name)?,
            Change::ModifyColumn(column, place) => self.modify_column(column, place)?,
            Change::Reorder(names) => self.reorder(&names)?,
            Change::AddIndex(mut index) => {
                // A column that the same statement adds does not count.
                let column = self.table.column(&index.column).ok_or_else(|| {
                    format!(
                        "index column does not exist in table. invalid column: {}",
                        index.column
                    )
                })?;
                index.settle(column, &self.schema.indexes)?;
                self.is_heavy |= index.is_ngram;
                self.schema.indexes.push(index);
            }
            Change::DropIndex { name, if_present } => {
                let indexes = &mut self.schema.indexes;
                let found = indexes.iter().position(|index| index.name.eq_ignore_ascii_case(&name));
                require!(found.is_some() || if_present, "index {name} does not exist");
                self.is_heavy |= found.is_some_and(|at| indexes.remove(at).is_ngram);
            }
            Change::BloomFilter(list) => {
                let columns = self.table.bloom_filter(&list)?;
                require!(columns != self.schema.bloom_filter, "Bloom filter index has no change");
                self.schema.bloom_filter = columns;
                self.is_heavy = true;
            }
        }
        Ok(())
    }

    fn base(&mut self) -> &mut Vec<Column> {
        &mut self.schema.layouts[0].columns
    }

    fn add_column(&mut self, mut column: Column, place: Option<Place>) -> Outcome {
        let name = column.name.clone();
        require!(
            column.is_nullable || column.default.is_some(),
            "Field '{name}' doesn't have a default value"
        );
        require!(
            self.table.model != Model::Unique || column.aggregate.is_none(),
            "Can not assign aggregation method on column in Unique data model table: {name}"
        );
        require!(
            position(self.base(), &name).is_none(),
            "Can not add column which already exists in base table: {name}"
        );
        column.is_key |= self.table.model == Model::Aggregate && column.aggregate.is_none();
        column.settle(self.table.implied_aggregate())?;
        let is_key = column.is_key;
        let base = self.base();
        let keys = base.iter().filter(|column| column.is_key).count();
        let at = locate(base, place)?.unwrap_or(if is_key { keys } else { base.len() });
        require!(is_key || at > 0, "Can't add value column {name} as First column");
        require!(
            is_key || at >= keys,
            "can't add value column {name} before key column {}",
            base[at].name
        );
        require!(
            !is_key || at <= keys,
            "can't add key column {name} after value column {}",
            base[at - 1].name
        );
        base.insert(at, column.clone());
        // The rollups of a unique table must have every key.
        if is_key && self.table.model == Model::Unique {
            for rollup in &mut self.schema.layouts[1..] {
                rollup.columns.insert(rollup.keys().len(), column.clone());
            }
        }
        self.is_heavy |= is_key;
        Ok(())
    }

    fn drop_column(&mut self, name: &str) -> Outcome {
        let table = self.table;
        let base = self.base();
        let at = position(base, name).ok_or(format!("Column does not exists: {name}"))?;
        let column = base.remove(at);
        let mut placing = table.partition_columns().iter().chain(&table.distribution.columns);
        require!(
            !placing.any(|placing| column.is_named(placing)),
            "Can not drop partition or distribution column : {name}"
        );
        require!(
            !column.is_key || table.model != Model::Unique,
            "Can not drop key column {name} in unique data model table"
        );
        require!(
            !column.is_key || !base.iter().any(Column::replaces),
            "Can not drop key column {name} in aggregation key table having REPLACE or \
             REPLACE_IF_NOT_NULL column"
        );
        for rollup in self.schema.layouts[1..].iter().rev() {
            require!(
                position(&rollup.columns, name).is_none(),
                "Can not drop column contained by mv, mv={}",
                table.name_of(rollup)
            );
        }
        self.schema.indexes.retain(|index| index.column != column.name);
        self.schema.bloom_filter.remove(&column.name);
        self.is_heavy |= column.is_key;
        Ok(())
    }

    fn modify_column(&mut self, mut new: Column, place: Option<Place>) -> Outcome {
        let table = self.table;
        let base = self.base();
        let missing = format!("Column[{}] does not exists", new.name);
        let at = position(base, &new.name).ok_or(missing)?;
        let old = base.remove(at);
        new.name = old.name.clone();
        new.is_key = new.is_key || old.is_key;
        new.settle(table.implied_aggregate())?;
        require!(
            new.is_key || new.aggregate.is_some(),
            "should set aggregation type to non-key column in aggregate key table"
        );
        let is_light = old.kind.is_light_change_to(&new.kind)?;
        require!(new.aggregate == old.aggregate, "Can not change aggregation type");
        require!(
            new.is_nullable >= old.is_nullable,
            "Can not change from nullable to non-nullable"
        );
        require!(new.shown_default() == old.shown_default(), "Can not change default value");
        let to = locate(base, place)?.unwrap_or(at);
        base.insert(to, new.clone());
        check_order(base)?;
        let is_heavy = !is_light || to != at || new.is_nullable != old.is_nullable;
        for (role, names) in [
            ("partition", table.partition_columns()),
            ("distribution", &table.distribution.columns),
        ] {
            require!(
                !is_heavy || new == old || !names.contains(&old.name),
                "Can not modify {role} column[{}]. index[{}]",
                old.name,
                table.name
            );
        }
        let copies = self.schema.layouts[1..].iter_mut().flat_map(|rollup| &mut rollup.columns);
        for copy in copies.filter(|copy| copy.name == old.name) {
            *copy = Column { is_key: copy.is_key, aggregate: copy.aggregate, ..new.clone() };
        }
        self.is_heavy |= is_heavy;
        Ok(())
    }

    fn reorder(&mut self, names: &[String]) -> Outcome {
        let base = self.base();
        let mut ordered = Vec::new();
        for name in names {
            let at = position(base, name).ok_or(format!("Column[{name}] not exists"))?;
            ordered.push(base.remove(at));
        }
        require!(base.is_empty(), "Reorder stmt should contains all columns");
        check_order(&ordered)?;
        *base = ordered;
        self.is_heavy = true;
        Ok(())
    }
}

fn locate(columns: &[Column], place: Option<Place>) -> Outcome<Option<usize>> {
    Ok(match place {
        None => None,
        Some(Place::First) => Some(0),
        Some(Place::After(name)) => {
            Some(position(columns, &name).ok_or(format!("Column[{name}] does not found"))? + 1)
        }
    })
}

fn check_order(columns: &[Column]) -> Outcome {
    let stray = columns.iter().skip_while(|column| column.is_key).find(|column| column.is_key);
    stray
        .map_or(Ok(()), |key| Err(format!("Cannot add key column {} after value column", key.name)))
}
