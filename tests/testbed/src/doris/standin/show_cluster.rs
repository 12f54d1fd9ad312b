//! Builds the SHOW results that go beyond one table.

use jiff::civil::DateTime;

use super::{
    Outcome,
    cluster::{BACKENDS, Binned, Cluster, Database, Site},
    dynamic,
    jobs::{Job, Stage, Work},
    loads,
    partitions::Partition,
    require,
    show::{Cell, Cells, NO_BYTES, NULL, result, row, tablets_of},
    sql::{JobList, JobQuery, Show},
    table::{Layout, Table, natural_keys},
    users::User,
};
use crate::doris::Reply;

pub const VERSION: &str = "doris version doris-0.0.0-677147005f";

impl Cluster {
    pub fn show(&self, session: u32, user: &User, what: Show) -> Outcome<Reply> {
        let names = |header: &str, mut names: Vec<&str>, like: Option<String>| {
            names.retain(|name| like.as_ref().is_none_or(|like| like == name));
            names.sort_unstable();
            result(header, names.iter().map(|name| row![name]))
        };
        Ok(match what {
            Show::Version => result(
                "Variable_name Value Default_Value Changed",
                [row!["version_comment", VERSION, VERSION, 0]],
            ),
            Show::TimeZone => result(
                "Variable_name Value Default_Value Changed",
                [row!["time_zone", "Etc/UTC", "Etc/UTC", 0]],
            ),
            Show::NameCase => result(
                "Variable_name Value Default_Value Changed",
                [row!["lower_case_table_names", 0, 0, 0]],
            ),
            Show::NoSuchVariable => result("Variable_name Value Default_Value Changed", []),
            Show::Setting([name, value, kind, is_master_only]) => result(
                "Key Value Type IsMutable MasterOnly Comment",
                [row![name, value, kind, true, is_master_only, ""]],
            ),
            Show::FullTables(database) => {
                let tables = self.databases[self.database(&database)?].tables.iter();
                let seen = tables.filter(|table| user.may_see(&database, &table.name));
                let header = format!(
                    "Tables_in_{database} Table_type Storage_format Inverted_index_storage_format"
                );
                result(&header, seen.map(|table| row![table.name, "BASE TABLE", "V2", "V3"]))
            }
            Show::Ids { with_tables, database_id, database, table_id } => {
                let found = self.all_tables().filter(|(d, t)| {
                    user.may_see(&d.name, &t.name)
                        && database_id.is_none_or(|id| id == d.id)
                        && database.as_ref().is_none_or(|name| *name == d.name)
                        && table_id.is_none_or(|id| id == t.id)
                });
                if with_tables {
                    result(
                        "DATABASE_NAME DATABASE_ID TABLE_NAME TABLE_ID",
                        found.map(|(d, t)| row![d.name, d.id, t.name, t.id]),
                    )
                } else {
                    result("DATABASE_NAME DATABASE_ID", found.map(|(d, _)| row![d.name, d.id]))
                }
            }
            Show::DynamicTables(database) => {
                dynamic::list(&self.databases[self.database(&database)?])
            }
            Show::CreateView(name) => {
                let view = self.databases[self.database(&name.database)?].views.get(&name.table);
                let (_, text) = view.ok_or(format!("Unknown table '{}'", name.table))?;
                Reply::Rows(vec!["View".into(), "Create View".into()], vec![row![name.table, text]])
            }
            Show::ProcTotals => totals(&self.databases),
            Show::ProcTransactions(id) => {
                let missing = format!("databaseTransactionMgr[{id}] does not exist");
                loads::list(self.by_id(&id).or(Err(missing))?)
            }
            Show::Backends => self.backends(),
            Show::Frontends => self.frontends(),
            Show::Processes => self.process_list(session, user),
            Show::RecycleBin(name) => self.recycle_bin(name),
            Show::Databases(like) => {
                names("Database", self.databases.iter().map(|d| d.name.as_str()).collect(), like)
            }
            Show::Tables(database, like) => {
                let tables = self.databases[self.database(&database)?].tables.iter();
                let tables = tables.map(|t| t.name.as_str()).filter(|t| user.may_see(&database, t));
                names(&format!("Tables_in_{database}"), tables.collect(), like)
            }
            Show::TableById(id) => {
                let found = self.all_tables().filter(|(_, table)| table.id == id);
                result("DbName TableName DbId", found.map(|(d, t)| row![d.name, t.name, d.id]))
            }
            Show::PartitionById(id) => {
                let found = self.all_partitions().filter(|(.., partition)| partition.id == id);
                let rows = found.map(|(d, t, p)| row![d.name, t.name, p.name, d.id, t.id]);
                result("DbName TableName PartitionName DbId TableId", rows)
            }
            Show::TabletById(id) => self.tablet(id),
            Show::ProcDatabases => result(
                "DbId DbName TableNum Size Quota LastConsistencyCheckTime ReplicaCount \
                 ReplicaQuota RunningTransactionNum TransactionQuota LastUpdateTime",
                self.databases.iter().map(|d| {
                    let size = row![d.id, d.name, d.tables.len(), NO_BYTES, "8388608.000 TB"];
                    [size, row![NULL, 0, 1 << 30, 0, 10000, NULL]].concat()
                }),
            ),
            Show::ProcTables(id) => tables(self.by_id(&id)?),
            Show::ProcLayouts(id, table) => layouts(self.by_id(&id)?, &table)?,
            Show::ProcHealth(id) => {
                let missing =
                    format!("Proc path '/cluster_health/tablet_health/{id}' doesn't exist");
                health(self.by_id(&id).or(Err(missing))?, &self.site)
            }
            Show::Jobs(query) => {
                jobs(&self.databases[self.database(&query.database)?], user, &query)?
            }
        })
    }

    fn all_tables(&self) -> impl Iterator<Item = (&Database, &Table)> {
        self.databases
            .iter()
            .flat_map(|database| database.tables.iter().map(move |it| (database, it)))
    }

    fn all_partitions(&self) -> impl Iterator<Item = (&Database, &Table, &Partition)> {
        self.all_tables()
            .flat_map(|(d, table)| table.partitions.iter().map(move |it| (d, table, it)))
    }

    fn tablet(&self, id: i64) -> Reply {
        let found = self.all_partitions().find_map(|(d, t, p)| {
            let tablets = tablets_of(t, p);
            let (_, layout) = tablets.iter().find(|(tablet, _)| *tablet == id)?;
            let order = p.tablets[&layout.id].iter().position(|tablet| *tablet == id)?;
            let command = format!(
                "SHOW PROC '/dbs/{}/{}/partitions/{}/{}/{id}';",
                d.id, t.id, p.id, layout.id
            );
            let names = row![d.name, t.name, p.name, layout.rollup.as_ref().unwrap_or(&t.name)];
            Some([names, row![d.id, t.id, p.id, layout.id, true, order, 0, command]].concat())
        });
        let command = format!("SHOW PROC '/dbs/-1/-1/partitions/-1/-1/{id}';");
        let unknown = || row![NULL, NULL, NULL, NULL, -1, -1, -1, -1, false, -1, 0, command];
        let header = "DbName TableName PartitionName IndexName DbId TableId PartitionId IndexId \
                      IsSync Order QueryHits DetailCmd";
        result(header, [found.unwrap_or_else(unknown)])
    }

    fn by_id(&self, id: &str) -> Outcome<&Database> {
        let id: i64 = id.parse().map_err(|_| format!("Invalid db id format: {id}"))?;
        let found = self.databases.iter().find(|database| database.id == id);
        found.ok_or(format!("Database {id} does not exist"))
    }

    fn frontends(&self) -> Reply {
        let header = "Name Host EditLogPort HttpPort QueryPort RpcPort ArrowFlightSqlPort Role \
                      IsMaster ClusterId Join Alive ReplayedJournalId LastStartTime LastHeartbeat \
                      IsHelper ErrMsg Version CurrentConnected LiveSince";
        let place = row!["fe_stand_in", "127.0.0.1", 9010, 8030, 9030, 9020, -1, "FOLLOWER", true];
        let life = row![93_473_312, true, true, 1, self.site.now, self.site.now, true, ""];
        result(header, [[place, life, row!["doris-0.0.0-677147005f", "Yes", NULL]].concat()])
    }

    fn backends(&self) -> Reply {
        let rows = (0..BACKENDS).map(|backend| {
            let is_alive = self.site.is_alive[backend];
            let now = self.site.now;
            let (error, role) = if is_alive {
                ("", "mix")
            } else {
                ("java.net.ConnectException: Connection refused", "")
            };
            let ports = [9050, 9060, 8040, 8060].map(|port| (port + backend).cell()).to_vec();
            let life = row![
                -1,
                now,
                self.site.last_heartbeat[backend],
                is_alive,
                false,
                0,
                NO_BYTES,
                NO_BYTES
            ];
            let disks = row!["1000.000 GB", "1024.000 GB", "2.34 %", "2.34 %", NO_BYTES];
            let reported =
                format!(r#"{{"lastSuccessReportTabletsTime":"{}"}}"#, now.strftime("%F %T"));
            let status = row![r#"{"location" : "default"}"#, error, "stand-in", reported];
            let rest = row![u32::from(!is_alive), role, 8, "16.00 GB", now, 0];
            [row![Site::backend_id(backend), "127.0.0.1"], ports, life, disks, status, rest]
                .concat()
        });
        let header = "BackendId Host HeartbeatPort BePort HttpPort BrpcPort ArrowFlightSqlPort \
                      LastStartTime LastHeartbeat Alive SystemDecommissioned TabletNum \
                      DataUsedCapacity TrashUsedCapacity AvailCapacity TotalCapacity UsedPct \
                      MaxDiskUsedPct RemoteUsedCapacity Tag ErrMsg Version Status \
                      HeartbeatFailureCounter NodeRole CpuCores Memory LiveSince RunningTasks";
        result(header, rows)
    }

    fn process_list(&self, session: u32, user: &User) -> Reply {
        let seen = self.processes.iter().filter(|(_, p)| user.is_admin() || p.user == user.name);
        let rows = seen.map(|(id, process)| {
            let current = if *id == session { "Yes" } else { "No" };
            let who = row![current, id, process.user, format!("127.0.0.1:{}", process.peer)];
            let command = if process.running.is_some() { "Query" } else { "Sleep" };
            let state = row![process.since, "internal", "", command, 0, "OK", "", ""];
            let info = process.running.as_deref().unwrap_or_default();
            [who, state, row![info, "127.0.0.1", "NULL"]].concat()
        });
        let header = "CurrentConnected Id User Host LoginTime Catalog Db Command Time State \
                      QueryId TraceId Info FE CloudCluster";
        result(header, rows)
    }

    fn recycle_bin(&self, only: Option<String>) -> Reply {
        let mut rows = Vec::new();
        for database in &self.databases {
            for Binned { table, partition, dropped, was_forced } in database.bin.iter().rev() {
                let (kind, name, id) = match partition {
                    Some(partition) => ("Partition", &partition.name, partition.id.to_string()),
                    None => ("Table", &table.name, String::new()),
                };
                let time = (!was_forced).then_some(*dropped);
                if only.as_ref().is_none_or(|only| only == name) {
                    rows.push(row![
                        kind,
                        name,
                        database.id,
                        table.id,
                        id,
                        time,
                        NO_BYTES,
                        NO_BYTES
                    ]);
                }
            }
        }
        result("Type Name DbId TableId PartitionId DropTime DataSize RemoteDataSize", rows)
    }
}

fn tables(database: &Database) -> Reply {
    let rows = database.tables.iter().map(|table| {
        let layouts = table.schema.layouts.len() + database.unfinished_layouts(table).len();
        let range = table.partitioning.as_ref().filter(|by| !by.is_list);
        let key = range.map(|by| by.columns.join(", "));
        let partitions = range.map_or(1, |_| table.partitions.len());
        let updated = table.partitions.iter().map(|partition| partition.changed).max();
        let shape = row![table.id, table.name, layouts, key, partitions, table.state, "OLAP"];
        [shape, row![NULL, 0, table.version, table.id, 0, updated]].concat()
    });
    let header = "TableId TableName IndexNum PartitionColumnName PartitionNum State Type \
                  LastConsistencyCheckTime ReplicaCount VisibleVersion VisibleVersionTime \
                  RunningTransactionNum LastUpdateTime";
    let views = database.views.iter().map(|(name, (id, _))| {
        row![id, name, NULL, NULL, 1, NULL, "VIEW", NULL, 0, NULL, NULL, 0, NULL]
    });
    result(header, rows.chain(views))
}

fn totals(databases: &[Database]) -> Reply {
    let counts = |database: &Database| {
        let mut counts = [database.tables.len(), 0, 0, 0, 0];
        for table in &database.tables {
            let layouts = table.schema.layouts.len();
            for partition in table.partitions.iter().chain(&table.temporary_partitions) {
                let tablets = layouts * partition.buckets;
                let own = [0, 1, layouts, tablets, tablets * partition.backends.len()];
                counts.iter_mut().zip(own).for_each(|(count, own)| *count += own);
            }
        }
        counts
    };
    let line = |who: Cells, counts: [usize; 5]| [who, counts.map(|it| it.cell()).to_vec()].concat();
    let sums = std::array::from_fn(|at| databases.iter().map(|it| counts(it)[at]).sum());
    let rows = databases.iter().map(|it| line(row![it.id, it.name], counts(it)));
    let header = "DbId DbName TableNum PartitionNum IndexNum TabletNum ReplicaNum";
    result(header, rows.chain([line(row!["Total", databases.len()], sums)]))
}

fn layouts(database: &Database, id: &str) -> Outcome<Reply> {
    let table = database.tables.iter().find(|table| table.id.to_string() == id);
    let table = table.ok_or(format!("Unknown table '{id}'"))?;
    let unfinished = database.unfinished_layouts(table);
    let rows = table.schema.layouts.iter().chain(&unfinished).map(|layout| {
        let short = natural_keys(&layout.columns).min(layout.keys().len());
        let keys = format!("{}({})", table.model.label(), layout.keys().join(", "));
        row![layout.id, table.name_of(layout), layout.version, layout.hash(), short, "COLUMN", keys]
    });
    let header = "IndexId IndexName SchemaVersion SchemaHash ShortKeyColumnCount StorageType Keys";
    Ok(result(header, rows))
}

fn health(database: &Database, site: &Site) -> Reply {
    let header = "ReplicaMissingTablets VersionIncompleteTablets ReplicaRelocatingTablets \
                  RedundantTablets ReplicaMissingForTagTablets ForceRedundantTablets \
                  ColocateMismatchTablets ColocateRedundantTablets NeedFurtherRepairTablets \
                  UnrecoverableTablets ReplicaCompactionTooSlowTablets InconsistentTablets \
                  OversizeTablets";
    let tablets = |problem| {
        let all = database.tables.iter().flat_map(|t| t.partitions.iter().map(move |p| (t, p)));
        let sick = all.filter(|(_, partition)| partition.problem(site) == Some(problem));
        let ids = sick.flat_map(|(t, p)| tablets_of(t, p)).map(|(id, _)| id.to_string());
        Some(ids.collect::<Vec<_>>().join(","))
    };
    result(header, [header.split(' ').map(tablets).collect()])
}

fn jobs(database: &Database, user: &User, query: &JobQuery) -> Outcome<Reply> {
    let is_wanted = |job: &&Job| {
        let passes = |(column, (must_equal, value)): (&String, &(bool, String))| {
            let own = if column == "State" { job.stage.label() } else { &job.table_name };
            (own == value) == *must_equal
        };
        job.list() == query.list
            && query.filters.iter().all(passes)
            && (query.list == JobList::Index || user.may_alter(&database.name, &job.table_name))
    };
    let mut jobs: Vec<&Job> = database.jobs.iter().filter(is_wanted).collect();
    if query.newest_first {
        jobs.reverse();
    }
    let rows = jobs.iter().flat_map(|job| job_rows(job).into_iter().map(move |row| (job, row)));
    let (jobs, rows): (Vec<&&Job>, Vec<Cells>) = rows.take(query.limit).unzip();
    require!(
        jobs.iter().all(|job| job.message.is_some()),
        r#"Cannot invoke "Object.toString()" because "column" is null"#
    );
    let header = match query.list {
        JobList::Column => {
            "JobId TableName CreateTime FinishTime IndexName IndexId OriginIndexId SchemaVersion \
             TransactionId State Msg Progress Timeout"
        }
        JobList::Rollup => {
            "JobId TableName CreateTime FinishTime BaseIndexName RollupIndexName RollupId \
             TransactionId State Msg Progress Timeout"
        }
        JobList::Index => {
            "JobId TableName PartitionName AlterInvertedIndexes CreateTime FinishTime \
             TransactionId State Msg Progress"
        }
    };
    Ok(result(header, rows))
}

fn job_rows(job: &Job) -> Vec<Cells> {
    let exact = |time: DateTime| time.strftime("%F %T%.3f").to_string();
    let who = row![job.id, job.table_name];
    let times = row![exact(job.created), job.finished.map(exact)];
    let progress = (job.stage == Stage::Running).then(|| format!("0/{}", job.tasks));
    let state = row![job.transaction, job.stage.label(), job.message, progress];
    match &job.work {
        Work::Schema(layouts, _) => {
            let of = |(origin, new): &(i64, Layout)| {
                let name = new.rollup.as_ref().unwrap_or(&job.table_name);
                let what = row![name, new.id, origin, format!("{}:{}", new.version, new.hash())];
                [&who[..], &times, &what, &state, &[job.timeout.cell()]].concat()
            };
            layouts.iter().rev().map(of).collect()
        }
        Work::Rollup(new) => {
            let what = row![job.created, job.finished, job.table_name, new.rollup, new.id];
            vec![[who, what, state, row![job.timeout]].concat()]
        }
        Work::Index { partition, change } => {
            vec![[who, row![partition, change], times, state].concat()]
        }
    }
}
