//! Finds, before anything is sent, what Fluss would refuse and what would make a table unreadable
//! in Flink. Fluss stores an expression without looking at it.

use super::{
    expression,
    expression::{Expression, Value},
    flink, properties,
    properties::STARTUP_MODE,
    release::Release,
};
use crate::{
    schema::{Column, ComputedColumn, Declaration, Definition, Invalid, TypeKind, Watermark},
    status::text,
};

/// Flink keeps event time in milliseconds.
const FINEST_EVENT_TIME: u32 = 3;

pub fn vet(
    declared: &Declaration,
    live: &Definition,
    release: Option<Release>,
) -> Result<(), Invalid> {
    let table = &declared.definition;
    for (key, value) in &table.properties {
        if live.properties.get(key) != Some(value) {
            properties::check(key, value, release)
                .map_err(|problem| Invalid::property(key, problem))?;
        }
    }
    let has = |key: &str| table.properties.get(key).or(live.properties.get(key));
    let is_new_mode = table.properties.get(STARTUP_MODE) != live.properties.get(STARTUP_MODE);
    if is_new_mode
        && has(STARTUP_MODE).is_some_and(|mode| mode.eq_ignore_ascii_case("timestamp"))
        && has("scan.startup.timestamp").is_none()
    {
        return Err(Invalid::property(
            STARTUP_MODE,
            "timestamp needs the property scan.startup.timestamp",
        ));
    }
    if live.columns.is_empty() && !table.columns.is_empty() {
        properties::check_together(table)?;
        check_partition_key(table)?;
        if release > Some(Release::V0_9) {
            properties::check_date_partitions(table)?;
        }
    }
    let is_new = |column: &&Column| live.column(&column.name).is_none();
    for column in table.columns.iter().filter(is_new) {
        check_aggregate(column).map_err(|problem| Invalid::column(&column.name, problem))?;
    }
    let stored = flink::extract(live);
    let scope = Scope { declared, live, stored: &stored };
    for column in &declared.computed_columns {
        scope.check_computed(column).map_err(|problem| Invalid::column(&column.name, problem))?;
    }
    if let Some(column) =
        table.columns.iter().filter(is_new).find(|it| scope.computed_column(&it.name).is_some())
    {
        return Err(Invalid::column(&column.name, "the table has a computed column of this name"));
    }
    let watermark = declared.watermark.as_ref().map_or(Ok(()), |it| scope.check_watermark(it));
    watermark
        .and_then(|()| scope.check_kept_watermark())
        .map_err(|problem| Invalid::new("spec.watermark", problem))
}

pub fn check_aggregate(Column { aggregate, data_type, .. }: &Column) -> Result<(), String> {
    use TypeKind::*;
    let Some(aggregate) = aggregate else { return Ok(()) };
    let function = aggregate.function.as_str();
    let kind = &data_type.kind;
    let is_number =
        matches!(kind, TinyInt | SmallInt | Int | BigInt | Float | Double | Decimal { .. });
    let is_time = matches!(kind, Date | Time(_) | Timestamp(_) | TimestampLtz(_));
    let joins_text = matches!(function, "listagg" | "string_agg");
    let fits = match function {
        "sum" | "product" => is_number,
        "max" | "min" => is_number || is_time || kind.is_text(),
        "bool_and" | "bool_or" => *kind == Boolean,
        "rbm32" | "rbm64" => *kind == Bytes,
        _ => !joins_text || kind.is_text(),
    };
    if !fits {
        return Err(format!("{function} does not take a column of type {kind}"));
    }
    match aggregate.parameters.keys().find(|key| !joins_text || *key != "delimiter") {
        Some(key) => Err(format!("{function} has no parameter {key:?}")),
        None => Ok(()),
    }
}

fn check_partition_key(table: &Definition) -> Result<(), Invalid> {
    let mut key = table.partition_key.iter().filter_map(|name| table.column(name));
    match key.find(|column| matches!(column.data_type.kind, TypeKind::Decimal { .. })) {
        Some(Column { name, .. }) => Err(Invalid::new(
            "spec.partitioning.columns",
            format!("{name:?} is a DECIMAL, which cannot name a partition"),
        )),
        None => Ok(()),
    }
}

/// The columns that an expression can name.
struct Scope<'a> {
    declared: &'a Declaration,
    live: &'a Definition,
    /// The computed columns and the watermark that the live table has.
    stored: &'a Declaration,
}

impl Scope<'_> {
    fn stored_column(&self, name: &str) -> Option<&Column> {
        self.declared.definition.column(name).or(self.live.column(name))
    }

    fn computed_column(&self, name: &str) -> Option<&ComputedColumn> {
        let Declaration { absent, renames, .. } = self.declared;
        let former_names = renames.iter().map(|rename| &rename.from);
        let mut gone = absent.columns.iter().chain(&absent.computed_columns).chain(former_names);
        let kept = self.stored.computed_column(name).filter(|_| !gone.any(|gone| gone == name));
        self.declared.computed_column(name).or(kept)
    }

    fn is_unchanged(&self, column: &ComputedColumn) -> bool {
        let is_same = |it: &ComputedColumn| {
            it.name == column.name && expression::is_same(&it.expression, &column.expression)
        };
        self.stored.computed_columns.iter().any(is_same)
    }

    fn unknown(&self, name: &str) -> String {
        let columns = self.declared.definition.columns.iter().map(|column| column.name.as_str());
        let guess = text::nearest(name, columns).map(|known| format!("; did you mean {known}?"));
        format!("the table has no column {name:?}{}", guess.unwrap_or_default())
    }

    /// A spec that only adopts may name none of the stored columns, and `validate` sees no table.
    fn knows_columns(&self) -> bool {
        !self.declared.definition.columns.is_empty() || !self.live.columns.is_empty()
    }

    fn check_computed(&self, column: &ComputedColumn) -> Result<(), String> {
        if self.is_unchanged(column) {
            return Ok(());
        } else if self.live.column(&column.name).is_some() {
            return Err("the table has a stored column of this name".into());
        }
        if column.expression.trim().eq_ignore_ascii_case("NULL") {
            return Err("NULL has no type; write CAST(NULL AS STRING) or the like".into());
        }
        let Expression { columns, .. } = expression::parse(&column.expression)?;
        let is_unknown =
            |name: &&String| self.knows_columns() && self.stored_column(name).is_none();
        match columns.iter().find(is_unknown) {
            Some(name) if self.computed_column(name).is_some() => Err(format!(
                "{name:?} is itself computed, and Flink computes only from stored columns"
            )),
            Some(name) => Err(self.unknown(name)),
            None => Ok(()),
        }
    }

    fn check_watermark(&self, watermark: &Watermark) -> Result<(), String> {
        let Watermark { column, expression } = watermark;
        let is_stored = self.stored.watermark.as_ref().is_some_and(|it| {
            it.column == *column && expression::is_same(&it.expression, expression)
        });
        if is_stored && self.computed_column(column).is_none_or(|it| self.is_unchanged(it)) {
            return Ok(());
        }
        let parsed = expression::parse(expression)?;
        let is_unknown = |name: &&String| {
            self.stored_column(name).is_none() && self.computed_column(name).is_none()
        };
        if let Some(name) = parsed.columns.iter().find(is_unknown).filter(|_| self.knows_columns())
        {
            return Err(self.unknown(name));
        }
        let column = (format!("column {column:?}"), Value::Like(column.clone()));
        for (subject, value) in [column, ("its expression".into(), parsed.value)] {
            match self.resolve(value) {
                Value::Typed(
                    TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision),
                ) if precision <= FINEST_EVENT_TIME => {}
                Value::Typed(kind) => {
                    return Err(format!(
                        "{subject} is {kind}, and Flink needs TIMESTAMP(3) or TIMESTAMP_LTZ(3), or \
                         one with fewer digits; a computed column can convert it"
                    ));
                }
                Value::Number => {
                    return Err(format!(
                        "{subject} is no time; write a span as INTERVAL '5' SECOND"
                    ));
                }
                Value::ProcessingTime => {
                    return Err(format!("{subject} is processing time, which takes no watermark"));
                }
                Value::Like(_) | Value::Interval | Value::Unknown => {}
            }
        }
        Ok(())
    }

    /// Refuses an edit that takes away a computed column that the watermark goes on using.
    fn check_kept_watermark(&self) -> Result<(), String> {
        let stored = self.stored.watermark.as_ref().filter(|_| !self.declared.absent.watermark);
        let Some(watermark) = self.declared.watermark.as_ref().or(stored) else { return Ok(()) };
        let named =
            expression::parse(&watermark.expression).map(|it| it.columns).unwrap_or_default();
        let is_removed = |name: &&String| {
            self.stored.computed_column(name).is_some()
                && self.computed_column(name).is_none()
                && self.stored_column(name).is_none()
        };
        match named.iter().chain([&watermark.column]).find(is_removed) {
            Some(name) => {
                Err(format!("the table's watermark uses column {name:?}, which this edit removes"))
            }
            None => Ok(()),
        }
    }

    /// Follows a value to the type of the stored column that it comes from.
    fn resolve(&self, value: Value) -> Value {
        let of_stored = |value: Value| match &value {
            Value::Like(name) => {
                self.stored_column(name).map_or(value, |it| Value::Typed(it.data_type.kind.clone()))
            }
            _ => value,
        };
        match of_stored(value) {
            Value::Like(name) => self
                .computed_column(&name)
                .and_then(|column| expression::parse(&column.expression).ok())
                .map_or(Value::Unknown, |parsed| of_stored(parsed.value)),
            other => other,
        }
    }
}
