//! Runs CREATE TABLE: checks the definition, and builds the table.

use super::{
    Outcome,
    cluster::Site,
    column::{Column, position},
    partitions::Bounds,
    require,
    sql::Definition,
    table::{Layout, Model, NORMAL, Schema, Table, natural_keys},
};

pub fn create(name: &str, mut definition: Definition, site: &mut Site) -> Outcome<Table> {
    require!(
        name.len() <= 64,
        "Table name length exceeds limit, the length of table name '{name}' is {} which is greater \
         than the configuration 'table_name_length_limit' (64).",
        name.len()
    );
    let model = mark_keys(&mut definition)?;
    let id = site.next_id();
    let columns = definition.columns;
    let layouts = vec![Layout { id: site.next_id(), rollup: None, version: 0, columns }];
    let mut table = Table {
        id,
        name: name.into(),
        state: NORMAL,
        journalled_state: NORMAL,
        model,
        schema: Schema { layouts, indexes: Vec::new(), bloom_filter: [].into() },
        cluster_by: definition.cluster_by,
        comment: definition.comment,
        partitioning: definition.partitioning,
        partitions: Vec::new(),
        temporary_partitions: Vec::new(),
        dynamic_changed: Some(site.now),
        dynamic_scheduled: None,
        distribution: definition.distribution,
        replication: 3,
        properties: [].into(),
        version: 1,
    };
    table.adopt(&definition.properties)?;
    let implied = table.implied_aggregate();
    table.schema.layouts[0].columns.iter_mut().try_for_each(|column| column.settle(implied))?;
    settle_distribution(&mut table)?;
    settle_partitioning(&mut table)?;
    for mut index in definition.indexes {
        let missing = format!("Column does not exist in table. invalid column: {}", index.column);
        index.settle(table.column(&index.column).ok_or(missing)?, &table.schema.indexes)?;
        table.schema.indexes.push(index);
    }
    for (name, columns) in &definition.rollups {
        let rollup = table.plan_rollup(name, columns, site)?;
        table.schema.layouts.push(rollup);
    }
    site.place(table.replication)?;
    if table.partitioning.is_none() {
        definition.partitions.push((name.into(), Bounds::Everything));
    }
    for (name, bounds) in &definition.partitions {
        table.add_partition(name, bounds, (table.distribution.buckets, table.replication), site)?;
    }
    if table.is_dynamic() {
        table.make_dynamic_partitions(site)?;
    }
    table.make_tablets(site);
    Ok(table)
}

fn mark_keys(Definition { columns, keys, .. }: &mut Definition) -> Outcome<Model> {
    for (at, Column { name, .. }) in columns.iter().enumerate() {
        require!(position(columns, name) == Some(at), "Duplicate column name '{name}'");
    }
    for (at, key) in keys.iter().flat_map(|(_, keys)| keys).enumerate() {
        let found = position(columns, key).ok_or(format!("Key column[{key}] doesn't exist."))?;
        require!(
            found == at,
            "Key columns should be a ordered prefix of the schema. KeyColumns[{at}] (starts from \
             zero) is {key}, but corresponding column is {} in the previous columns declaration.",
            columns.get(at).map_or("", |column| &column.name)
        );
    }
    let (model, count) = match (keys, columns.iter().position(|c| c.aggregate.is_some())) {
        (Some((model, keys)), _) => (*model, keys.len()),
        (None, Some(first_value)) => (Model::Aggregate, first_value),
        (None, None) => (Model::Duplicate, natural_keys(columns)),
    };
    require!(
        count > 0,
        "The olap table first column could not be float, double, string or complex"
    );
    for (at, column) in columns.iter_mut().enumerate() {
        column.is_key = at < count;
        let must_aggregate = model == Model::Aggregate;
        require!(
            column.is_key || column.aggregate.is_some() == must_aggregate,
            "{} table should {}specify aggregate type for non-key column[{}]",
            model.label(),
            if must_aggregate { "" } else { "not " },
            column.name
        );
    }
    Ok(model)
}

fn settle_distribution(table: &mut Table) -> Outcome {
    require!(
        table.distribution.buckets > 0,
        "Number of hash distribution should be greater than zero."
    );
    if table.distribution.columns.is_empty() {
        require!(
            table.model != Model::Unique,
            "Create unique keys table should not contain random distribution desc"
        );
        require!(
            !table.columns().iter().any(Column::replaces),
            "Create aggregate keys table with value columns of which aggregate type is REPLACE or \
             REPLACE_IF_NOT_NULL should not contain random distribution desc"
        );
    }
    let resolve = |name: &String| {
        let column =
            table.column(name).ok_or(format!("Distribution column({name}) doesn't exist"))?;
        require!(
            column.is_key || table.model == Model::Duplicate,
            "Distribution column[{name}] is not key column"
        );
        Ok(column.name.clone())
    };
    table.distribution.columns =
        table.distribution.columns.iter().map(resolve).collect::<Outcome<_>>()?;
    Ok(())
}

fn settle_partitioning(table: &mut Table) -> Outcome {
    let Some(mut by) = table.partitioning.take() else { return Ok(()) };
    require!(
        !(by.is_auto && by.is_list && table.distribution.is_auto),
        "Cannot use auto bucket with auto list partition"
    );
    for name in &mut by.columns {
        let column = table.column(name).ok_or(format!("partition key {name} is not exists"))?;
        require!(
            column.is_key || !table.merges_on_write(),
            "Merge-on-Write table's partition column must be KEY column"
        );
        require!(
            column.is_key || table.model == Model::Duplicate,
            "The partition column could not be aggregated column"
        );
        require!(
            !(by.is_auto && !by.is_list && column.is_nullable),
            "AUTO RANGE PARTITION doesn't support NULL column"
        );
        name.clone_from(&column.name);
    }
    table.partitioning = Some(by);
    Ok(())
}
