//! Makes the changes to a table that need neither a job nor an id.

use super::{
    Outcome, require,
    table::{Distribution, Table},
};

impl Table {
    pub fn require_manual_partitions(&self) -> Outcome {
        let name = &self.name;
        require!(
            self.partitioning.is_some(),
            "Alter table [{name}] failed. Not a partitioned table"
        );
        require!(
            !self.is_dynamic(),
            "Cannot add/drop partition on a Dynamic Partition Table, Use command `ALTER TABLE \
             {name} SET (\"dynamic_partition.enable\" = \"false\")` firstly."
        );
        Ok(())
    }

    pub fn rename_column(&mut self, old: &str, new: &str) -> Outcome {
        require!(!old.eq_ignore_ascii_case(new), "Same column name");
        require!(self.column(new).is_none(), "Column name[{new}] is already used");
        let old = self.column(old).ok_or(format!("Column[{old}] does not exists"))?.name.clone();
        let Table { schema, partitioning, distribution, cluster_by, .. } = self;
        for layout in &mut schema.layouts {
            for column in layout.columns.iter_mut().filter(|column| column.name == old) {
                column.name = new.into();
                layout.version += 1;
            }
        }
        if schema.bloom_filter.remove(&old) {
            schema.bloom_filter.insert(new.into());
        }
        let uses = partitioning.iter_mut().flat_map(|by| &mut by.columns).chain(cluster_by);
        let uses = uses.chain(&mut distribution.columns);
        let uses = uses.chain(schema.indexes.iter_mut().map(|index| &mut index.column));
        uses.filter(|name| **name == old).for_each(|name| *name = new.into());
        Ok(())
    }

    pub fn distribute(&mut self, new: &Distribution) -> Outcome {
        require!(
            self.partitioning.is_some(),
            "Only support change partitioned table's distribution."
        );
        require!(
            new.columns.is_empty() == self.distribution.columns.is_empty(),
            "Cannot change distribution type when modify default distribution bucket num"
        );
        let [asked, present] = [new, &self.distribution].map(|distribution| {
            let columns = distribution.columns.iter().filter_map(|name| self.column(name));
            let columns = columns.map(|column| {
                let null = if column.is_nullable { "NULL" } else { "NOT NULL" };
                format!("`{}` {} {null}", column.name, column.kind.internal())
            });
            columns.collect::<Vec<_>>().join(", ")
        });
        require!(
            asked == present,
            "Cannot assign hash distribution with different distribution cols. new is: [{asked}] \
         default is: [{present}]"
        );
        // Whether the table has BUCKETS AUTO stays as it was created.
        self.distribution.buckets = new.buckets;
        Ok(())
    }

    /// Returns the positions of the named partitions, or of all.
    pub fn choose(
        &self,
        names: Option<Vec<String>>,
        missing: fn(&str) -> String,
    ) -> Outcome<Vec<usize>> {
        let Some(names) = names else { return Ok((0..self.partitions.len()).collect()) };
        names.iter().map(|name| self.partition(name).ok_or_else(|| missing(name))).collect()
    }
}
