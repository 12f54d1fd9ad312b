//! Simulates other clients, who run DDL behind the operator's back.

use std::time::Duration;

use serde_json::json;

use super::{
    destructive_checks::WINDOW,
    fluss::{HIDDEN, MARKER},
    specs::TABLES,
    world::World,
};

impl World {
    /// Sometimes changes the table just after the operator has written its intent to make a call,
    /// and delays the reply to that write.
    pub fn maybe_interfere(&mut self, table: &str) {
        if table != "engine" && self.is_unlucky(2.0) {
            self.interfere(table);
            self.outlast_window();
        }
    }

    /// Delays the current reply beyond the race window, so that the operator is required to notice
    /// what just happened.
    pub fn outlast_window(&mut self) {
        self.held_reply = Some(WINDOW + Duration::from_secs(1));
    }

    /// Replaces the table with a copy that has the same marker and another id.
    pub fn replace_with_copy(&mut self, name: &str) {
        if let Some(table) = self.doris.table(name) {
            self.run_sql(name, &replacement(name, &table.comment));
        } else if let Ok(table) = self.fluss.table(name).cloned() {
            self.note(format!("someone copies table {name}"));
            self.fluss.drop_table(name);
            self.fluss.create_table(name, table.descriptor, false).unwrap();
            self.note_change(name, None);
        }
    }

    pub fn interfere(&mut self, name: &str) {
        if self.is_doris {
            self.interfere_in_doris(name)
        } else {
            self.interfere_in_fluss(name)
        }
        self.check();
    }

    /// Leaves a Doris table WAITING_STABLE, under a live rollup or under nothing.
    pub fn leave_waiting(&mut self, name: &str, change: &str) {
        self.note("a backend is down");
        self.doris.set_backend_down(true);
        self.run_sql(name, &format!("ALTER TABLE shop.{name} {change}"));
        self.tick();
        self.run_sql(name, &format!("CANCEL ALTER TABLE COLUMN FROM shop.{name}"));
    }

    fn interfere_in_fluss(&mut self, name: &str) {
        let action = self.pick([
            "drops",
            "replaces",
            "copies",
            "marks",
            "widens",
            "changes",
            "partitions",
            "shrinks",
            "claims",
        ]);
        self.do_in_fluss(action, name);
    }

    /// Runs `action` on the table as another client. The action "claims" creates it from another
    /// Kubernetes cluster, with a Table of the same name.
    pub fn do_in_fluss(&mut self, action: &str, name: &str) {
        self.note(format!("someone {action} table {name}"));
        let fluss = &mut self.fluss;
        let mut descriptor = json!({
            "version": 1,
            "schema": {"version": 1, "columns": [
                {"name": "id", "data_type": {"type": "BIGINT", "nullable": false}},
                {"name": "region", "data_type": {"type": "STRING"}},
                {"name": "n", "data_type": {"type": "INTEGER"}},
            ]},
            "partition_key": if name == "b" { json!(["region"]) } else { json!([]) },
            "bucket_count": if name == "b" { 2 } else { 3 },
            "properties": {"table.replication.factor": if name == "b" || self.has_moves { "2" } else { "3" }},
            "custom_properties": {},
        });
        match action {
            "drops" => _ = fluss.drop_table(name),
            "shrinks" => _ = fluss.drop_partition(name, "p1"),
            "replaces" | "copies" | "claims" => {
                if action == "claims" {
                    let installation = self.rng.choice(["theirs", "default"]);
                    let marker = json!({"version": 1, "installation": installation, "namespace": "default", "name": name, "uid": "x", "created": true});
                    descriptor["custom_properties"][MARKER] = marker.to_string().into();
                }
                if let (Ok(old), "copies") = (fluss.table(name), action) {
                    descriptor = old.descriptor.clone();
                }
                fluss.drop_table(name);
                fluss.create_database();
                _ = fluss.create_table(name, descriptor, false);
            }
            "marks" => {
                let marker = json!({"version": 1, "installation": "other", "namespace": "x", "name": "x", "uid": "x", "created": false});
                _ = fluss.set_property(name, MARKER, Some(marker.to_string()));
            }
            "widens" => _ = fluss.add_column(name, "foreign", json!({"type": "INTEGER"})),
            "changes" => _ = fluss.set_property(name, "team", Some("theirs".into())),
            _ => {
                let partition = self.rng.choice(["p1", "theirs"]).unwrap();
                _ = fluss.drop_partition(name, partition);
                _ = fluss.create_partition(name, partition);
            }
        }
        self.note_change(name, None);
    }

    /// Empties ZooKeeper, rolls it back or restores it, or rebuilds the cluster. Then a table that
    /// the operator may not list may take the next id.
    pub fn lose_metadata(&mut self) {
        match self.rng.u8(..4) {
            _ if self.fluss.lost.backup.is_some() => self.fluss.restore_metadata(),
            0 => self.fluss.rebuild(),
            1 => self.fluss.lose_metadata(1),
            _ => self.fluss.lose_metadata(self.rng.i64(1..=self.fluss.last_id.max(1))),
        }
        TABLES.into_iter().for_each(|name| self.note_change(name, None));
        if self.rng.u8(..3) == 0 {
            self.do_in_fluss("replaces", HIDDEN);
        }
    }

    fn interfere_in_doris(&mut self, name: &str) {
        let comment = self.doris.table(name).map(|table| table.comment).unwrap_or_default();
        let alter = |clause: &str| format!("ALTER TABLE shop.{name} {clause}");
        let statement = self.pick([
            format!("DROP TABLE shop.{name}"),
            replacement(name, ""),
            replacement(name, &comment),
            replacement(
                name,
                &format!("[tablekeeper.dev/owner 1 theirs default {name} x created]"),
            ),
            alter("DROP COLUMN region"),
            alter("MODIFY COMMENT '[tablekeeper.dev/owner 1 other x x x adopted]'"),
            alter("MODIFY COLUMN n BIGINT"),
            alter("ADD ROLLUP theirs (n, id)"),
            alter("ADD ROLLUP more (n)"),
            format!("CANCEL ALTER TABLE COLUMN FROM shop.{name}"),
            format!("TRUNCATE TABLE shop.{name}"),
        ]);
        self.run_sql(name, &statement);
    }
}

fn replacement(name: &str, comment: &str) -> String {
    format!(
        "CREATE DATABASE IF NOT EXISTS shop; DROP TABLE IF EXISTS shop.{name} FORCE; \
         CREATE TABLE shop.{name} (id BIGINT NOT NULL, region STRING, n INT) DUPLICATE KEY (id) \
         COMMENT '{comment}' DISTRIBUTED BY HASH (id) BUCKETS 1"
    )
}
