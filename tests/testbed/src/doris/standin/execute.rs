//! Runs the statements of a query.

use super::{
    Outcome,
    cluster::{BACKENDS, Cluster, Database, Site, require_droppable},
    create::create,
    require, show,
    sql::{self, Action, JobList, Name, Properties, Statement, View},
    table::{STATES, Table},
    users::User,
};
use crate::doris::Reply;

const PREFIX: &str = "errCode = 2, detailMessage = ";

impl Cluster {
    /// Runs every statement up to the first that fails, and returns the last reply.
    pub fn query(&mut self, session: u32, user: &str, text: &str) -> Reply {
        let statements = match sql::parse(text) {
            Ok(statements) => statements,
            Err(place) => return self.give_up(text, &place),
        };
        let user = self.users.get(user).cloned().unwrap_or_default();
        let run = |_, statement| self.run(session, &user, statement);
        let outcome = statements.into_iter().try_fold(Reply::Done, run);
        outcome.unwrap_or_else(|why| Reply::refused(format!("{PREFIX}{why}")))
    }

    /// Records something that is either not valid in Doris or not modelled here.
    pub fn give_up(&mut self, text: &str, place: &str) -> Reply {
        self.not_understood.push(format!("{text} -- at {place}"));
        Reply::refused(format!("{PREFIX}the stand-in does not understand this: {place}"))
    }

    fn run(&mut self, session: u32, user: &User, statement: Statement) -> Outcome<Reply> {
        user.authorize(&statement)?;
        match statement {
            Statement::Nothing => {}
            Statement::Select(columns) => return self.select(columns),
            Statement::Show(what) => return self.show(session, user, what),
            Statement::Table(name, action) => return self.act(&name, action),
            Statement::CreateDatabase { name, if_absent } => {
                if self.database(&name).is_ok() {
                    require!(if_absent, "Can't create database '{name}'; database exists");
                } else {
                    self.databases.push(Database::new(self.site.next_id(), &name));
                }
            }
            Statement::DropDatabase { name, if_present, force } => {
                let Ok(at) = self.database(&name) else {
                    require!(if_present, "Can't drop database '{name}'; database doesn't exist");
                    return Ok(Reply::Done);
                };
                // Doris puts the state where the table's name should be.
                let mut guarded = self.databases[at].tables.iter().filter(|_| !force);
                guarded.try_for_each(|table| require_droppable(table.state, table.state))?;
                self.databases.remove(at);
            }
            Statement::CreateView { name, columns, from } => {
                let from = format!("`internal`.`{}`.`{}`", from.database, from.table);
                let columns =
                    Vec::from_iter(columns.iter().map(|it| format!("{from}.`{it}`"))).join(", ");
                let text = format!("CREATE VIEW `{}` AS SELECT {columns} FROM {from};", name.table);
                let at = self.database(&name.database)?;
                self.databases[at].views.insert(name.table, (self.site.next_id(), text));
            }
            Statement::CreateUser { name, password, if_absent } => {
                let is_new = !self.users.contains_key(&name);
                require!(is_new || if_absent, "User '{name}'@'%' already exist");
                self.users.entry(name.clone()).or_insert(User {
                    name,
                    password,
                    grants: Vec::new(),
                });
            }
            Statement::DropUser { name, if_present } => {
                let existed = self.users.remove(&name).is_some();
                require!(existed || if_present, "User `{name}`@`%` does not exist.");
            }
            Statement::Grant(name, grant) => {
                let missing = format!("user '{name}'@'%' does not exist");
                self.users.get_mut(&name).ok_or(missing)?.grants.push(grant);
            }
        }
        Ok(Reply::Done)
    }

    /// Even a SELECT of a constant needs a backend.
    fn select(&self, columns: Vec<(String, &str)>) -> Outcome<Reply> {
        let dead = (0..BACKENDS).map(|backend| format!("{}: not alive", Site::backend_id(backend)));
        require!(
            self.site.is_alive.contains(&true),
            "No backend available as scan node, please check the status of your backends.[{}]",
            dead.collect::<Vec<_>>().join(", ")
        );
        let (names, row) =
            columns.into_iter().map(|(name, value)| (name, Some(value.into()))).unzip();
        Ok(Reply::Rows(names, vec![row]))
    }

    fn act(&mut self, Name { database, table: name }: &Name, action: Action) -> Outcome<Reply> {
        const NOT_FOUND: &str = "errCode = 7, detailMessage =";
        let at = self.database(database).map_err(|unknown| match action {
            Action::SetStatus(_) => format!("{NOT_FOUND} unknown databases, dbName={database}"),
            _ => unknown,
        })?;
        let database = &mut self.databases[at];
        let site = &mut self.site;
        let exists = database.table(name).is_ok();
        match action {
            Action::SetStatus(_)
            | Action::Cancel(JobList::Rollup, _)
            | Action::Read(View::Partitions | View::TemporaryPartitions)
                if !exists =>
            {
                return Err(format!("{NOT_FOUND} table not found, tableName={name}"));
            }
            Action::Read(view) => return show::view(database, database.table(name)?, view, site),
            Action::Create(definition) if exists => {
                require!(definition.if_absent, "Table '{name}' already exists");
            }
            Action::Create(definition) => database.tables.push(create(name, *definition, site)?),
            Action::Drop { if_present: true, .. } if !exists => {}
            Action::Drop { force, .. } => database.drop_table(name, force, site)?,
            Action::Recover { id, rename } => database.recover(name, id, rename)?,
            Action::RecoverPartition(partition, id) => {
                database.recover_partition(name, &partition, id)?
            }
            Action::Truncate { partitions, force } => {
                database.edit(name, site, |edit| edit.truncate(partitions, force))?;
            }
            Action::Alter(clauses, timeout) => {
                database.edit(name, site, |edit| edit.alter(clauses, timeout))?;
            }
            Action::BuildIndex(index) => {
                database.edit(name, site, |edit| edit.build_index(&index))?
            }
            Action::Replace { with, swap } => database.replace(name, &with, swap, site)?,
            Action::Cancel(list, ids) => database.cancel(name, list, &ids, site)?,
            Action::SetStatus(properties) => set_status(database.table_mut(name)?, &properties)?,
            // Replicas are repaired soon enough without being asked.
            Action::Repair => database.table(name).map(drop)?,
        }
        Ok(Reply::Done)
    }
}

/// Runs ADMIN SET TABLE STATUS. It checks neither the jobs nor the old state, but journals only a
/// change.
fn set_status(table: &mut Table, properties: &Properties) -> Outcome {
    if let Some(key) = properties.keys().find(|key| *key != "state") {
        return Err(format!("Unsupported property: {key}"));
    }
    let asked = properties.get("state").ok_or("Should add properties: STATE.")?;
    let state = STATES.into_iter().find(|state| state.eq_ignore_ascii_case(asked));
    let state = state.ok_or(format!("Invalid table state: {asked}"))?;
    if state != table.state {
        table.set_state(state);
    }
    Ok(())
}
