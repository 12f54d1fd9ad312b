//! Models users, and the privileges that each statement needs.

use std::collections::BTreeMap;

use super::{
    Outcome, require,
    sql::{Action, JobList, Name, Show, Statement, View},
};

/// The administrator has a password, so that tests cover sending one.
pub const ADMINISTRATOR: (&str, &str) = ("admin", "testbed-password");

const ADMIN: &str = "ADMIN_PRIV";
const NODE: &str = "NODE_PRIV";
const SELECT: &str = "SELECT_PRIV";
const LOAD: &str = "LOAD_PRIV";
const ALTER: &str = "ALTER_PRIV";
const CREATE: &str = "CREATE_PRIV";
const DROP: &str = "DROP_PRIV";
pub const PRIVILEGES: [&str; 7] = [ADMIN, NODE, SELECT, LOAD, ALTER, CREATE, DROP];

#[derive(Clone, Default)]
pub struct User {
    pub name: String,
    pub password: String,
    pub grants: Vec<Grant>,
}

#[derive(Clone)]
pub struct Grant {
    pub privileges: Vec<&'static str>,
    /// The database and table that the grant covers. `None` covers all.
    pub database: Option<String>,
    pub table: Option<String>,
}

pub fn built_in() -> BTreeMap<String, User> {
    let user = |(name, password): (&str, &str)| {
        let grants = vec![Grant { privileges: vec![ADMIN], database: None, table: None }];
        (name.into(), User { name: name.into(), password: password.into(), grants })
    };
    [("root", ""), ADMINISTRATOR].map(user).into()
}

fn needs(privilege: &str) -> String {
    format!(
        "Access denied; you need (at least one of) the ({privilege}) privilege(s) for this \
         operation"
    )
}

impl User {
    /// Whether the user has ADMIN or one of the `wanted` privileges. An empty name asks for all
    /// databases or tables.
    fn has(&self, wanted: &[&str], database: &str, table: &str) -> bool {
        self.grants.iter().any(|grant| {
            grant.database.as_ref().is_none_or(|own| own == database)
                && grant.table.as_ref().is_none_or(|own| own == table)
                && grant.privileges.iter().any(|own| *own == ADMIN || wanted.contains(own))
        })
    }

    pub fn is_admin(&self) -> bool {
        self.has(&[], "", "")
    }

    /// The job lists silently leave out the tables for which this is false.
    pub fn may_alter(&self, database: &str, table: &str) -> bool {
        self.has(&[ALTER], database, table)
    }

    pub fn may_see(&self, database: &str, table: &str) -> bool {
        self.has(&[SELECT, LOAD, ALTER, CREATE, DROP], database, table)
    }

    pub fn authorize(&self, statement: &Statement) -> Outcome {
        let (is_allowed, denial) = match statement {
            Statement::Table(name, action) => self.judge(name, action),
            Statement::Show(
                Show::RecycleBin(_)
                | Show::TableById(_)
                | Show::PartitionById(_)
                | Show::TabletById(_),
            ) => (self.is_admin(), needs("Admin_priv")),
            Statement::Show(Show::Setting(_)) => (self.is_admin(), needs("ADMIN")),
            Statement::Show(
                Show::ProcDatabases
                | Show::ProcTables(_)
                | Show::ProcLayouts(..)
                | Show::ProcHealth(_)
                | Show::ProcTotals
                | Show::ProcTransactions(_),
            ) => (self.has(&[NODE], "", ""), needs("ADMIN")),
            Statement::CreateDatabase { name, .. } | Statement::DropDatabase { name, .. } => {
                let creates = matches!(statement, Statement::CreateDatabase { .. });
                let denial = format!("Access denied for user '{}' to database '{name}'", self.name);
                (self.has(&[if creates { CREATE } else { DROP }], name, ""), denial)
            }
            Statement::CreateView { name, .. } => {
                (self.has(&[CREATE], &name.database, &name.table), needs("CREATE"))
            }
            Statement::CreateUser { .. } | Statement::DropUser { .. } | Statement::Grant(..) => {
                (self.is_admin(), needs("GRANT"))
            }
            Statement::Nothing | Statement::Select(_) | Statement::Show(_) => return Ok(()),
        };
        require!(is_allowed, "{denial}");
        Ok(())
    }

    /// Returns whether the user may take the action, and the message for a denial.
    fn judge(&self, Name { database, table }: &Name, action: &Action) -> (bool, String) {
        let has = |one| self.has(&[one], database, table);
        let sees = self.may_see(database, table);
        let denied_on = |command: &str, table: String| {
            format!(
                "{command} command denied to user '{}'@'127.0.0.1' for table '{table}'",
                self.name
            )
        };
        let denied = |command| denied_on(command, format!("{database}: {table}"));
        match action {
            Action::Create(_) | Action::Recover { .. } | Action::RecoverPartition(..) => {
                (has(CREATE), needs("CREATE"))
            }
            Action::Drop { .. } => (has(DROP), needs("DROP")),
            Action::Truncate { .. } => (has(LOAD), needs("LOAD")),
            Action::Cancel(JobList::Column | JobList::Rollup, _) => {
                (has(ALTER), denied("CANCEL ALTER TABLE"))
            }
            Action::Alter(..)
            | Action::Replace { .. }
            | Action::BuildIndex(_)
            | Action::Cancel(..) => (has(ALTER), denied("ALTER TABLE")),
            Action::SetStatus(_) | Action::Repair | Action::Read(View::Replicas(_)) => {
                (self.is_admin(), needs("ADMIN"))
            }
            Action::Read(View::Tablets(_)) => (self.is_admin(), needs("SHOW TABLETS")),
            Action::Read(View::Definition) => (sees, denied("SHOW CREATE TABLE")),
            Action::Read(View::Partitions | View::TemporaryPartitions) => {
                (sees, denied("SHOW PARTITIONS"))
            }
            Action::Read(View::Description | View::Layouts) => {
                (sees, denied_on("DESCRIBE", format!("{database}.{table}")))
            }
            Action::Read(View::Indexes) => {
                (sees, denied_on("SHOW INDEX", format!("`{database}`.`{table}`")))
            }
            Action::Read(View::Columns) => {
                let any = "Admin_priv,Select_priv,Load_priv,Alter_priv,Create_priv,Drop_priv,\
                           Show_view_priv";
                let place = format!("on table {database}.{table} for this");
                (sees, needs(any).replace("for this", &place))
            }
        }
    }
}
