//! Encodes and decodes Fluss's table descriptor, which is a table's definition in JSON.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    replica_status::{Replication, Upkeep},
    wire::messages::{TableInfoResponse, TableMetadata},
};
use crate::{
    engine::{
        error::{ErrorKind, Result},
        fluss::dialect::{
            names::{
                AUTO_PARTITIONING, IN_LAKE, KEEPS_HISTORY, MARKER_KEY, REPLICATION_FACTOR,
                STORAGE_PREFIX,
            },
            schedule,
            schedule::PartitionSchedule,
        },
    },
    schema::{
        Aggregate, Buckets, Column, DataType, Definition, Field, KeyModel, LiveTable, Marker,
        Origin, Owner, SchemaState, TableId, TablePath, TypeKind,
    },
};

#[derive(Serialize, Deserialize)]
struct Descriptor {
    version: u32,
    schema: Schema,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    partition_key: Vec<String>,
    #[serde(default)]
    bucket_key: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bucket_count: Option<u32>,
    properties: BTreeMap<String, String>,
    custom_properties: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Schema {
    version: u32,
    columns: Vec<JsonColumn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    primary_key: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    auto_increment_column: Vec<String>,
    highest_field_id: Option<i32>,
}

#[derive(Serialize, Deserialize)]
struct JsonColumn {
    name: String,
    id: Option<i32>,
    data_type: JsonType,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agg_function: Option<JsonAggregate>,
}

#[derive(Serialize, Deserialize)]
struct JsonAggregate {
    #[serde(rename = "type")]
    function: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parameters: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct JsonType {
    #[serde(flatten)]
    kind: JsonKind,
    nullable: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "UPPERCASE")]
enum JsonKind {
    Boolean,
    TinyInt,
    SmallInt,
    Integer,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Char {
        length: u32,
    },
    String,
    Binary {
        length: u32,
    },
    Bytes,
    Date,
    #[serde(rename = "TIME_WITHOUT_TIME_ZONE")]
    Time {
        precision: u32,
    },
    #[serde(rename = "TIMESTAMP_WITHOUT_TIME_ZONE")]
    Timestamp {
        precision: u32,
    },
    #[serde(rename = "TIMESTAMP_WITH_LOCAL_TIME_ZONE")]
    TimestampLtz {
        precision: u32,
    },
    Array {
        element_type: Box<JsonType>,
    },
    Map {
        key_type: Box<JsonType>,
        value_type: Box<JsonType>,
    },
    Row {
        fields: Vec<JsonField>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
struct JsonField {
    name: String,
    field_id: Option<i32>,
    field_type: JsonType,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
}

/// Numbers columns and nested fields in one sequence, as Fluss requires.
struct FieldIds {
    highest: i32,
}

impl FieldIds {
    fn next(&mut self) -> Option<i32> {
        self.highest += 1;
        Some(self.highest)
    }
}

pub fn encode(table: &Definition, owner: Option<&Owner>) -> Vec<u8> {
    let mut ids = FieldIds { highest: -1 };
    let column = |column: &Column| JsonColumn {
        name: column.name.clone(),
        id: ids.next(),
        data_type: encode_type(&column.data_type, &mut ids),
        comment: column.comment.clone(),
        agg_function: column
            .aggregate
            .clone()
            .map(|Aggregate { function, parameters }| JsonAggregate { function, parameters }),
    };
    let columns = table.columns.iter().map(column).collect();
    let numbered = table.columns.iter().filter(|column| column.auto_increment);
    let (mut properties, mut custom_properties): (BTreeMap<_, _>, BTreeMap<_, _>) =
        table.properties.clone().into_iter().partition(|(key, _)| key.starts_with(STORAGE_PREFIX));
    properties.extend(table.replicas.map(|count| (REPLICATION_FACTOR.into(), count.to_string())));
    custom_properties.extend(owner.map(|owner| (MARKER_KEY.into(), owner.encode())));
    let descriptor = Descriptor {
        version: 1,
        schema: Schema {
            version: 1,
            columns,
            primary_key: table.primary_key().into(),
            auto_increment_column: numbered.map(|column| column.name.clone()).collect(),
            highest_field_id: Some(ids.highest),
        },
        comment: table.comment.clone(),
        partition_key: table.partition_key.clone(),
        bucket_key: table.bucket_key.clone(),
        bucket_count: table.buckets.and_then(|buckets| match buckets {
            Buckets::Count(count) => Some(count),
            Buckets::Auto => None,
        }),
        properties,
        custom_properties,
    };
    serde_json::json!(descriptor).to_string().into_bytes()
}

/// Encodes the type of a column that is added to a table. Fluss numbers its nested fields itself.
pub fn encode_new_type(data_type: &DataType) -> Vec<u8> {
    serde_json::json!(encode_type(data_type, &mut FieldIds { highest: -1 }))
        .to_string()
        .into_bytes()
}

fn encode_type(data_type: &DataType, ids: &mut FieldIds) -> JsonType {
    let kind = match data_type.kind.clone() {
        TypeKind::Boolean => JsonKind::Boolean,
        TypeKind::TinyInt => JsonKind::TinyInt,
        TypeKind::SmallInt => JsonKind::SmallInt,
        TypeKind::Int => JsonKind::Integer,
        TypeKind::BigInt => JsonKind::BigInt,
        TypeKind::Float => JsonKind::Float,
        TypeKind::Double => JsonKind::Double,
        TypeKind::Decimal { precision, scale } => JsonKind::Decimal { precision, scale },
        TypeKind::Char(length) => JsonKind::Char { length },
        TypeKind::String => JsonKind::String,
        TypeKind::Binary(length) => JsonKind::Binary { length },
        TypeKind::Bytes => JsonKind::Bytes,
        TypeKind::Date => JsonKind::Date,
        TypeKind::Time(precision) => JsonKind::Time { precision },
        TypeKind::Timestamp(precision) => JsonKind::Timestamp { precision },
        TypeKind::TimestampLtz(precision) => JsonKind::TimestampLtz { precision },
        TypeKind::Array(element) => {
            JsonKind::Array { element_type: encode_type(&element, ids).into() }
        }
        TypeKind::Map(key, value) => JsonKind::Map {
            key_type: encode_type(&key, ids).into(),
            value_type: encode_type(&value, ids).into(),
        },
        TypeKind::Row(fields) => {
            let field = |field: Field| JsonField {
                name: field.name,
                field_id: ids.next(),
                field_type: encode_type(&field.data_type, ids),
                description: field.comment,
            };
            JsonKind::Row { fields: fields.into_iter().map(field).collect() }
        }
        TypeKind::LargeInt | TypeKind::VarChar(_) | TypeKind::Other(_) | TypeKind::Unknown => {
            JsonKind::Unknown
        }
    };
    JsonType { kind, nullable: Some(data_type.nullable) }
}

/// Reads what Fluss is meant to do for the table by itself. Every scan calls this for every table,
/// so the JSON is parsed only if it mentions such work.
pub fn upkeep(table: &TableMetadata) -> Option<Upkeep> {
    #[derive(Deserialize)]
    struct Settings {
        partition_key: Vec<String>,
        properties: BTreeMap<String, String>,
    }
    let json = str::from_utf8(&table.json).ok()?;
    if !json.contains(AUTO_PARTITIONING) && !json.contains(IN_LAKE) {
        return None;
    }
    let Settings { partition_key, properties } = serde_json::from_str(json).ok()?;
    let definition = Definition { partition_key, properties, ..Definition::default() };
    Some(Upkeep {
        partitions: PartitionSchedule::of(&definition),
        lake_freshness: schedule::lake_freshness(&definition),
        modified_at: Timestamp::from_millisecond(table.modified_time).ok()?,
    })
}

/// Reads two settings, and skips the rest of the JSON. Flink stores its writer's options as custom
/// properties.
pub fn replication(table: &TableMetadata) -> Replication {
    #[derive(Default, Deserialize)]
    struct Settings {
        properties: Properties,
        custom_properties: Properties,
    }
    #[derive(Default, Deserialize)]
    struct Properties {
        #[serde(rename = "table.replication.factor")]
        factor: Option<String>,
        #[serde(rename = "client.writer.acks")]
        acks: Option<String>,
    }
    let settings: Settings = serde_json::from_slice(&table.json).unwrap_or_default();
    let acks = settings.custom_properties.acks;
    Replication {
        factor: settings.properties.factor.and_then(|count| count.trim().parse().ok()),
        has_early_acks: acks.is_some_and(|acks| matches!(acks.trim(), "0" | "1")),
    }
}

pub fn has_historical_partition(table: &TableMetadata) -> bool {
    let json: serde_json::Value = serde_json::from_slice(&table.json).unwrap_or_default();
    let switch = json.get("properties").and_then(|all| all.get(KEEPS_HISTORY)?.as_str());
    switch.is_some_and(|on| on.eq_ignore_ascii_case("true"))
}

pub fn decode(path: &TablePath, info: &TableInfoResponse) -> Result<LiveTable> {
    let id = TableId(info.table_id);
    let Descriptor {
        schema,
        mut properties,
        mut custom_properties,
        comment,
        partition_key,
        bucket_key,
        bucket_count,
        ..
    } = serde_json::from_slice(&info.json).map_err(|error| {
        ErrorKind::Failed.because(format!("cannot read the definition of table {id}: {error}"))
    })?;
    let marker = Marker::decode(custom_properties.remove(MARKER_KEY), path);
    let replicas =
        properties.remove(REPLICATION_FACTOR).and_then(|count| count.trim().parse().ok());
    let lake = properties.get(IN_LAKE);
    let in_lake = lake.is_some_and(|enabled| !enabled.eq_ignore_ascii_case("false"));
    custom_properties.extend(properties);
    let column = |column: JsonColumn| Column {
        auto_increment: schema.auto_increment_column.contains(&column.name),
        comment: column.comment.filter(|text| !text.is_empty()),
        aggregate: column
            .agg_function
            .map(|JsonAggregate { function, parameters }| Aggregate { function, parameters }),
        ..Column::new(column.name, decode_type(column.data_type))
    };
    let definition = Definition {
        name: path.table.clone(),
        comment,
        columns: schema.columns.into_iter().map(column).collect(),
        model: if schema.primary_key.is_empty() { KeyModel::Duplicate } else { KeyModel::Primary },
        key: schema.primary_key,
        bucket_key,
        partition_key,
        buckets: bucket_count.map(Buckets::Count),
        replicas,
        properties: custom_properties,
        ..Definition::default()
    };
    let schema_version = info.schema_id.to_string();
    Ok(LiveTable {
        id,
        origin: Origin::created(info.created_time),
        definition,
        marker,
        state: SchemaState::Normal,
        schema_version,
        in_lake,
        unmodelled: Vec::new(),
        views: Vec::new(),
    })
}

fn decode_type(json: JsonType) -> DataType {
    let kind = match json.kind {
        JsonKind::Boolean => TypeKind::Boolean,
        JsonKind::TinyInt => TypeKind::TinyInt,
        JsonKind::SmallInt => TypeKind::SmallInt,
        JsonKind::Integer => TypeKind::Int,
        JsonKind::BigInt => TypeKind::BigInt,
        JsonKind::Float => TypeKind::Float,
        JsonKind::Double => TypeKind::Double,
        JsonKind::Decimal { precision, scale } => TypeKind::Decimal { precision, scale },
        JsonKind::Char { length } => TypeKind::Char(length),
        JsonKind::String => TypeKind::String,
        JsonKind::Binary { length } => TypeKind::Binary(length),
        JsonKind::Bytes => TypeKind::Bytes,
        JsonKind::Date => TypeKind::Date,
        JsonKind::Time { precision } => TypeKind::Time(precision),
        JsonKind::Timestamp { precision } => TypeKind::Timestamp(precision),
        JsonKind::TimestampLtz { precision } => TypeKind::TimestampLtz(precision),
        JsonKind::Array { element_type } => TypeKind::Array(decode_type(*element_type).into()),
        JsonKind::Map { key_type, value_type } => {
            TypeKind::Map(decode_type(*key_type).into(), decode_type(*value_type).into())
        }
        JsonKind::Row { fields } => {
            let field = |field: JsonField| Field {
                name: field.name,
                data_type: decode_type(field.field_type),
                comment: field.description,
            };
            TypeKind::Row(fields.into_iter().map(field).collect())
        }
        JsonKind::Unknown => TypeKind::Unknown,
    };
    DataType { kind, nullable: json.nullable.unwrap_or(true) }
}
