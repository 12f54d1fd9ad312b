//! What a Table remembers of its earlier specs and of its table. With it, reverting an edit is
//! safe, a lost column or partition is not mistaken for a new one, and an approval is used only
//! once.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    data_type::TypeKind,
    definition::{ComputedColumn, Declaration, Definition, Rename},
    dialect::{Dialect, Feature},
    generated,
    ids::Partition,
    live::LiveTable,
    parts::{Part, Parts},
};

const MAX_RENAMES: usize = 256;
const MAX_TYPES: usize = 8;
/// A Table remembers this many parts that have gone and that the spec no longer names. That is
/// enough for ten years of dropping one partition a day.
const MAX_GONE: usize = 4096;
const MAX_DROPPED: usize = 128;
const MAX_SPENT: usize = 64;
const MAX_DIGEST_LENGTH: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Past {
    /// The column renames that the spec has asked for, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RENAMES))]
    pub renames: Vec<Rename>,
    /// For each column that could be narrowed, the types that both the spec and the table have had.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 4096))]
    pub types: BTreeMap<String, Types>,
    /// The retention properties that the spec has set. One that is removed from the spec is turned
    /// off.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 64)))]
    pub retention: Vec<String>,
    /// The computed columns that Tablekeeper has added. One that leaves the spec is removed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8192), inner(length(max = 256)))]
    pub computed: Vec<String>,
    /// Whether Tablekeeper has added the watermark. If so, it is removed when it leaves the spec.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub watermark: bool,
    /// The expression that the spec first gave for each generated column.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 4096))]
    pub generated: BTreeMap<String, String>,
    /// Whether the table has had its columns in the spec's order. If so, it is kept in that order.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ordered: bool,
    /// The partitions that jobs have dropped, and that the engine may be able to recover.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_DROPPED))]
    pub dropped: Vec<Dropped>,
    /// The declared columns and partitions that the table has had, as eight hex digits each.
    #[serde(skip_serializing_if = "Parts::is_empty")]
    #[schemars(with = "String", length(max = 262_144))]
    pub seen: Parts,
    /// The declared partitions that the table's retention has expired, in the same form.
    #[serde(skip_serializing_if = "Parts::is_empty")]
    #[schemars(with = "String", length(max = 262_144))]
    pub expired: Parts,
    /// This resource's uid, if an earlier resource had the table. It goes into every digest, so
    /// that the earlier approvals do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub successor: Option<String>,
    /// The value of the annotation tablekeeper.dev/forget that was last used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub forgotten: Option<String>,
    /// The latest approvals that have been used, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SPENT))]
    pub spent: Vec<Spent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    #[serde(flatten)]
    pub partition: Partition,
    /// The digest with which the drop was approved.
    #[schemars(length(max = MAX_DIGEST_LENGTH))]
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    /// The digest that was approved.
    #[schemars(length(max = MAX_DIGEST_LENGTH))]
    pub digest: String,
    /// The uid of the AlterJob that used the approval. Absent if it lapsed because nothing needed
    /// it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub job: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Types(#[schemars(length(max = MAX_TYPES), inner(length(max = 64)))] Vec<String>);

impl Past {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Updates what is remembered from the current spec and the live table.
    pub fn record(&mut self, declared: &Declaration, live: &Definition, dialect: &dyn Dialect) {
        for rename in declared.renames.iter().take(MAX_RENAMES) {
            remember(&mut self.renames, rename.clone(), MAX_RENAMES);
        }
        self.record_parts(declared, live, dialect);
        self.forget_settled_renames(declared, live);
        self.dropped.retain(|dropped| live.partition(&dropped.partition.name).is_none());
        let is_in_force = |(key, never): &&(&str, &str)| {
            declared.definition.properties.contains_key(*key)
                || (self.retention.iter().any(|it| it == key)
                    && !dialect.has_property(live, key, never))
        };
        let in_force = dialect.endless_retention().iter().filter(is_in_force);
        self.retention = in_force.map(|(key, _)| key.to_string()).collect();
        self.types.retain(|name, _| declared.definition.column(name).is_some());
        for column in &declared.definition.columns {
            let kind = &column.data_type.kind;
            if dialect.refusal(Feature::Narrowing).is_none()
                && kind.has_precision()
                && live.column(&column.name).is_some_and(|live| live.data_type.kind == *kind)
            {
                let types = self.types.entry(column.name.clone()).or_default();
                remember(&mut types.0, dialect.spell(kind), MAX_TYPES);
            }
        }
    }

    /// Updates which computed columns and which watermark are the Table's own. Those are the ones
    /// that it is about to add, and all that it declares on a table that it has created.
    pub fn record_expressions(
        &mut self,
        declared: &Declaration,
        live: &LiveTable,
        dialect: &dyn Dialect,
    ) {
        let has_none = self.computed.is_empty() && !self.watermark;
        if has_none && declared.computed_columns.is_empty() && declared.watermark.is_none() {
            return;
        }
        let stored = dialect.with_expressions(&live.definition);
        let is_creation = live.marker.writer().is_some_and(|owner| owner.created);
        self.computed.retain(|name| stored.computed_column(name).is_some());
        for ComputedColumn { name, .. } in &declared.computed_columns {
            let is_own = is_creation || stored.computed_column(name).is_none();
            if is_own && !self.computed.contains(name) {
                self.computed.push(name.clone());
            }
        }
        self.watermark = match (&declared.watermark, &stored.watermark) {
            (declared, None) => declared.is_some(),
            (declared, Some(_)) => self.watermark || (is_creation && declared.is_some()),
        };
    }

    /// Notes the spec's words for each generated column that is known to have that expression.
    pub fn record_generated(&mut self, declared: &Definition, live: &LiveTable) {
        let is_creation = live.marker.writer().is_some_and(|owner| owner.created);
        let stored = |name: &str| live.definition.column(name)?.generated_as.as_ref();
        self.generated.retain(|name, _| stored(name).is_some());
        for column in &declared.columns {
            if let Some(wanted) = &column.generated_as
                && let Some(actual) = stored(&column.name)
                && (is_creation || generated::resembles(wanted, actual))
            {
                self.generated.entry(column.name.clone()).or_insert(wanted.clone());
            }
        }
    }

    pub fn record_drop(&mut self, partition: Partition, digest: String) {
        self.dropped.retain(|earlier| earlier.partition.name != partition.name);
        remember(&mut self.dropped, Dropped { partition, digest }, MAX_DROPPED);
    }

    /// Returns the declaration with the Table's own expressions that have left the spec as absent.
    pub fn with_withdrawn(&self, mut declared: Declaration) -> Declaration {
        let has_left = |name: &&String| {
            declared.computed_column(name).is_none()
                && declared.renames.iter().all(|rename| rename.from != **name)
        };
        declared.absent.computed_columns = self.computed.iter().filter(has_left).cloned().collect();
        declared.absent.watermark = self.watermark && declared.watermark.is_none();
        declared
    }

    /// Forgets the renames that can no longer be reverted. A rename can be reverted only from a
    /// spec that names the column. Once the column has left the spec, its old name is free for a
    /// new column.
    fn forget_settled_renames(&mut self, declared: &Declaration, live: &Definition) {
        let wanted = &declared.definition;
        let missing = wanted.columns.iter().filter(|column| live.column(&column.name).is_none());
        let reverted: BTreeSet<&String> =
            missing.flat_map(|it| self.later_names(&it.name)).collect();
        let is_open = |Rename { from, to }: &&Rename| {
            reverted.contains(from)
                || self.later_names(to).iter().any(|it| wanted.column(it).is_some())
        };
        self.renames = self.renames.iter().filter(is_open).cloned().collect();
    }

    /// Updates `seen`. A part that has gone stays remembered even once the spec no longer names it.
    /// Otherwise, reverting a drop, or the edit that tidied the spec after it, would create an
    /// empty part.
    fn record_parts(&mut self, declared: &Declaration, live: &Definition, dialect: &dyn Dialect) {
        // `align` respells only the names that the table has, so the missing parts keep the names
        // that the spec gives them.
        let present = Parts::of(live);
        let missing = Parts::named_by(&dialect.align(declared.clone(), live)).without(&present);
        let is_done = |rename: &&Rename| {
            self.later_names(&rename.to).iter().any(|it| live.column(it).is_some())
        };
        let is_reverted = |rename: &&Rename| live.column(&rename.from).is_some();
        let old_names = self.renames.iter().filter(is_done).map(|rename| &rename.from);
        let reverted_names = self.renames.iter().filter(is_reverted).map(|rename| &rename.to);
        let renamed: Parts = old_names.chain(reverted_names).cloned().map(Part::Column).collect();
        let is_pending = |rename: &&Rename| missing.has(&Part::Column(rename.to.clone()));
        let pending = declared.renames.iter().filter(is_pending);
        let previous: Parts = pending.map(|rename| Part::Column(rename.from.clone())).collect();

        let still_named = self.seen.intersection(&missing.union(&previous));
        let gone = self.seen.without(&present).at_most(MAX_GONE);
        let remembered = still_named.union(&gone).without(&renamed.without(&present));
        self.seen = Parts::named_by(declared).without(&missing).union(&remembered);
    }

    /// Records that an approval has been used by `job`, or has lapsed if `job` is `None`.
    pub fn spend(&mut self, digest: &str, job: Option<&str>) {
        if digest.len() <= MAX_DIGEST_LENGTH
            && self.spent.iter().all(|spent| spent.digest != digest)
        {
            let spent = Spent { digest: digest.into(), job: job.map(String::from) };
            remember(&mut self.spent, spent, MAX_SPENT);
        }
    }

    /// Returns `name`, and every name that a column called `name` may have been given since.
    pub fn later_names<'a>(&'a self, name: &'a String) -> Vec<&'a String> {
        let mut names = vec![name];
        for Rename { from, to } in &self.renames {
            if names.contains(&from) {
                names.push(to);
            }
        }
        names
    }

    /// Whether an edit asks for this type. If the spec has had it before, then either the edit was
    /// reverted or something else widened the column.
    pub fn is_new_type(&self, column: &str, kind: &TypeKind, dialect: &dyn Dialect) -> bool {
        self.types.get(column).is_some_and(|types| !types.0.contains(&dialect.spell(kind)))
    }
}

/// Appends `item` unless the list has it, and drops the oldest items beyond `most`.
fn remember<T: PartialEq>(list: &mut Vec<T>, item: T, most: usize) {
    if !list.contains(&item) {
        list.push(item);
        list.drain(..list.len().saturating_sub(most));
    }
}
