//! Answers the requests to each simulated server.

use bytes::Bytes;
use prost::Message;

use super::{Fluss, HIDDEN, Happening, Process, Record, Sender, tablet::Refusal};
use crate::{
    engine::fluss::client::wire::{code, messages::*},
    schema::BucketId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Coordinator,
    Tablet(i32),
}

/// The first field of both control requests.
#[derive(Clone, Message)]
struct ControlHead {
    #[prost(int32, required, tag = "1")]
    coordinator_epoch: i32,
}

const WRONG_BUCKET_COUNT: i32 = 74;

/// Builds the frame that carries the answer to the request with that id.
pub fn reply_frame(id: i32, answer: Result<Vec<u8>, Refusal>) -> Vec<u8> {
    let (kind, body) = match answer {
        Ok(body) => (0, body),
        Err((code, text)) => (1, ErrorResponse { code, message: Some(text) }.encode_to_vec()),
    };
    [&[kind], &id.to_be_bytes()[..], &body].concat()
}

fn read<M: Message + Default>(body: Bytes) -> M {
    M::decode(body).unwrap()
}

impl Fluss {
    pub fn process(&self, node: Node) -> Process {
        match node {
            Node::Coordinator => self.coordinator,
            Node::Tablet(id) => self.servers[id as usize].process,
        }
    }

    /// Returns the host and the port that the node advertises.
    pub fn address(&self, node: Node) -> (String, u16) {
        match (self.ports.get(&node), node) {
            (Some(port), _) => ("127.0.0.1".into(), *port),
            (None, Node::Coordinator) => ("coordinator".into(), 9124),
            (None, Node::Tablet(id)) => (id.to_string(), 9124),
        }
    }

    pub fn answer(&mut self, node: Node, key: i16, body: Bytes) -> Result<Vec<u8>, Refusal> {
        if let (Node::Tablet(id), NotifyRequest::API_KEY | StopReplicaRequest::API_KEY) =
            (node, key)
        {
            self.check_coordinator_epoch(id, read::<ControlHead>(body.clone()).coordinator_epoch)?;
        }
        let answer = match (key, node) {
            (ApiVersionsRequest::API_KEY, _) => {
                let last = if self.is_1_0 { 1066 } else { 1059 };
                let api =
                    |key| ApiRange { key, min: 0, max: i32::from(self.is_1_0 && key == 1044) };
                let apis = (1000..=last).map(api).collect();
                let server_type = Some(if node == Node::Coordinator { 1 } else { 2 });
                Ok(ApiVersionsResponse { apis, server_type }.encode_to_vec())
            }
            (MetadataRequest::API_KEY, Node::Coordinator)
                if read::<MetadataRequest>(body.clone()).tables.is_empty() =>
            {
                self.answer_as_coordinator(key, body)
            }
            (MetadataRequest::API_KEY, Node::Tablet(_)) => {
                self.metadata(read(body)).map(|it| it.encode_to_vec()).ok_or(code::TABLE_MISSING)
            }
            (_, Node::Coordinator) if self.is_failing => Err(code::UNKNOWN),
            (_, Node::Coordinator) => self.answer_as_coordinator(key, body),
            (_, Node::Tablet(id)) => Ok(self.answer_as_server(id, key, body)),
        };
        answer.map_err(|code| (code, String::new()))
    }

    fn answer_as_coordinator(&mut self, key: i16, body: Bytes) -> Result<Vec<u8>, i32> {
        Ok(match key {
            TableInfoRequest::API_KEY => {
                let name = read::<TableInfoRequest>(body).path.table;
                let table = if name == HIDDEN {
                    return Err(code::AUTHORIZATION);
                } else {
                    self.table(&name)?
                };
                let json = table.descriptor.to_string().into();
                TableInfoResponse {
                    table_id: table.id,
                    schema_id: table.schema_id,
                    json,
                    created_time: table.created_time,
                }
                .encode_to_vec()
            }
            DatabaseInfoRequest::API_KEY => {
                let created_time = self.database.ok_or(code::DATABASE_MISSING)?;
                DatabaseInfoResponse { created_time }.encode_to_vec()
            }
            ListDatabasesRequest::API_KEY => Names { names: vec!["shop".into()] }.encode_to_vec(),
            ListTablesRequest::API_KEY => {
                Names { names: self.tables.keys().filter(|it| *it != HIDDEN).cloned().collect() }
                    .encode_to_vec()
            }
            ListPartitionsRequest::API_KEY => {
                let info = |(name, id): (&String, &i64)| {
                    let values = vec![KeyValue { key: "region".into(), value: name.clone() }];
                    PartitionInfo { id: *id, spec: PartitionSpec { values } }
                };
                let table = self.table(&read::<ListPartitionsRequest>(body).path.table)?;
                ListPartitionsResponse { partitions: table.partitions.iter().map(info).collect() }
                    .encode_to_vec()
            }
            MetadataRequest::API_KEY => {
                self.metadata(read(body)).ok_or(code::UNKNOWN)?.encode_to_vec()
            }
            AdjustIsrRequest::API_KEY => {
                let AdjustIsrRequest { server, tables } = read(body);
                let tables = tables.into_iter().map(|it| self.change_isr(server, it)).collect();
                AdjustIsrResponse { tables }.encode_to_vec()
            }
            ProgressRequest::API_KEY => self.progress().encode_to_vec(),
            _ => self.change(key, body).map(|()| Vec::new())?,
        })
    }

    fn change_isr(
        &mut self,
        leader: i32,
        IsrChanges { table_id, buckets }: IsrChanges,
    ) -> FetchedTable {
        let IsrChange { partition_id, bucket, leader_epoch, bucket_epoch, ref isr, .. } =
            buckets[0];
        if bucket < 0 {
            return self.refuse_isr_change(table_id);
        }
        let wanted = Record {
            leader,
            isr: isr.iter().copied().collect(),
            leader_epoch,
            bucket_epoch,
            version: 0,
        };
        let is_written =
            self.write_isr(BucketRef { table_id, partition_id, bucket }.into(), &wanted);
        let code = (!is_written).then_some(code::STALE_BUCKET_EPOCH);
        FetchedTable {
            table_id,
            buckets: vec![FetchedBucket { partition_id, bucket, code, message: None }],
        }
    }

    /// Answers a question about a bucket that cannot exist.
    fn refuse_isr_change(&self, table_id: i64) -> FetchedTable {
        let mut buckets = self.buckets.iter().filter(|(id, _)| id.table.0 == table_id).peekable();
        let is_live = self.tables.values().any(|table| table.id == table_id);
        let is_known = (is_live || buckets.peek().is_some())
            && !self.overlooked.contains(&table_id)
            && buckets.all(|(_, bucket)| bucket.is_noticed);
        let message = if is_known { "Unknown table or bucket" } else { "Unknown table id" };
        let code = Some(code::UNKNOWN_BUCKET);
        let refusal =
            FetchedBucket { partition_id: None, bucket: -1, code, message: Some(message.into()) };
        FetchedTable { table_id, buckets: vec![refusal] }
    }

    /// Applies a change to the catalog. Drops do not come here, since `destructive_checks.rs` makes
    /// them.
    fn change(&mut self, key: i16, body: Bytes) -> Result<(), i32> {
        match key {
            CreateDatabaseRequest::API_KEY => self.create_database(),
            CreateTableRequest::API_KEY => {
                let CreateTableRequest { path, json, ignore_if_exists } = read(body);
                self.create_table(
                    &path.table,
                    serde_json::from_slice(&json).unwrap(),
                    ignore_if_exists,
                )?;
            }
            CreatePartitionRequest::API_KEY => {
                let CreatePartitionRequest { path, spec, .. } = read(body);
                let id = self.table(&path.table)?.id;
                if self.overlooked.contains(&id) {
                    self.happenings.push(Happening::ElectionsStopped);
                }
                self.create_partition(&path.table, &spec.values[0].value)?;
            }
            AlterTableRequest::API_KEY => {
                let SetBucketsRequest { path, buckets, .. } = read(body.clone());
                if self.is_1_0 && buckets.count > 0 {
                    let table = self.table(&path.table)?;
                    table.descriptor["bucket_count"] = buckets.count.into();
                    table.bucket_count_epoch += 1;
                }
                let AlterTableRequest { properties, columns, .. } = read(body);
                for NewColumn { name, type_json, .. } in columns {
                    self.add_column(
                        &path.table,
                        &name,
                        serde_json::from_slice(&type_json).unwrap(),
                    )?;
                }
                for PropertyChange { key, value, .. } in properties {
                    self.set_property(&path.table, &key, value)?;
                }
            }
            AddTagRequest::API_KEY => self.add_tags(&read::<AddTagRequest>(body).servers)?,
            RemoveTagRequest::API_KEY => {
                let RemoveTagRequest { servers, .. } = read(body);
                self.tags.retain(|id| !servers.contains(id));
            }
            RebalanceRequest::API_KEY => self.rebalance(&read::<RebalanceRequest>(body).goals)?,
            CancelRebalanceRequest::API_KEY => {
                self.cancel_rebalance(read::<CancelRebalanceRequest>(body).id.as_deref())?
            }
            _ => panic!("the simulated coordinator does not answer {key}"),
        }
        Ok(())
    }

    /// One missing table or partition fails the whole Metadata request.
    fn metadata(&self, request: MetadataRequest) -> Option<MetadataResponse> {
        let buckets = |table, partition| {
            let metadata = self.buckets_of(table, partition).map(|(id, bucket)| BucketMetadata {
                bucket: id.number,
                leader: bucket.record.as_ref().map(|record| record.leader),
                replicas: bucket.replicas.clone(),
                leader_epoch: bucket.record.as_ref().map(|record| record.leader_epoch),
            });
            metadata.collect()
        };
        let table = |path: Path| {
            let table = self.tables.get(&path.table)?;
            let table_id = table.id;
            let json = table.descriptor.to_string().into();
            Some(TableMetadata {
                path,
                table_id,
                schema_id: table.schema_id,
                json,
                created_time: table.created_time,
                modified_time: table.created_time,
                bucket_count_epoch: self.is_1_0.then_some(table.bucket_count_epoch),
                buckets: buckets(table_id, None),
            })
        };
        let partition = |Path { table, partition, .. }| {
            let table = self.tables.get(&table)?;
            let name = partition?;
            let table_id = table.id;
            let partition_id = *table.partitions.get(&name)?;
            let buckets = buckets(table_id, Some(partition_id));
            Some(PartitionMetadata { table_id, name, partition_id, buckets })
        };
        let node = |id: i32, node: Node| {
            let (host, port) = self.address(node);
            ServerNode { id, host, port: port.into(), rack: None }
        };
        Some(MetadataResponse {
            coordinator: Some(node(0, Node::Coordinator)),
            servers: self.live_servers().into_iter().map(|id| node(id, Node::Tablet(id))).collect(),
            tables: request.tables.into_iter().map(table).collect::<Option<_>>()?,
            partitions: request.partitions.into_iter().map(partition).collect::<Option<_>>()?,
        })
    }

    fn answer_as_server(&mut self, id: i32, key: i16, body: Bytes) -> Vec<u8> {
        let result = |bucket, outcome: Result<(), Refusal>| {
            let (code, message) = outcome.err().unzip();
            BucketResult { bucket, code, message }
        };
        let results = match key {
            FetchLogRequest::API_KEY => return self.probe(id, read(body)).encode_to_vec(),
            ListOffsetsRequest::API_KEY => return self.offsets(id, read(body)).encode_to_vec(),
            SettingsRequest::API_KEY => return SettingsResponse::default().encode_to_vec(),
            EmptyWriteRequest::API_KEY => return Vec::new(),
            StopReplicaRequest::API_KEY => {
                let stops = read::<StopReplicaRequest>(body).stops.into_iter();
                let feigns = self.server(id).feigns;
                let mut stop = |it: &Stop| {
                    if feigns && it.delete { Ok(()) } else { self.stop_replica(id, it) }
                };
                stops.map(|it| result(it.bucket.clone(), stop(&it))).collect()
            }
            NotifyRequest::API_KEY => {
                let notices = read::<NotifyRequest>(body).notices.into_iter();
                let feigns = self.server(id).feigns;
                let mut notify = |it: &NotifyEntry| {
                    let is_repair = !it.replicas.is_empty() && it.bucket_epoch >= 0;
                    if feigns && is_repair { Ok(()) } else { self.notify(id, it, Sender::Operator) }
                };
                notices.map(|it| result(it.bucket.clone(), notify(&it))).collect()
            }
            _ => panic!("the simulated server does not answer {key}"),
        };
        ControlResponse { results }.encode_to_vec()
    }

    /// Whether a client's request lacks the count of a partition whose table has had another.
    fn is_misrouted(&self, id: BucketId, count: Option<i32>) -> bool {
        let has_changed = self.is_1_0
            && self.tables.values().any(|it| it.id == id.table.0 && it.bucket_count_epoch > 0);
        has_changed
            && count
                != Some(self.buckets_of(id.table.0, id.partition.map(|it| it.0)).count() as i32)
    }

    fn probe(&mut self, id: i32, request: FetchLogRequest) -> FetchLogResponse {
        self.server(id).load.probes += 1;
        let table = |FetchTable { table_id, buckets, .. }| {
            let answer = |FetchBucket { partition_id, bucket, bucket_count, .. }| {
                let asked = BucketId::from(BucketRef { table_id, partition_id, bucket });
                if self.is_misrouted(asked, bucket_count) {
                    return FetchedBucket {
                        partition_id,
                        bucket,
                        code: Some(WRONG_BUCKET_COUNT),
                        message: None,
                    };
                }
                let leads =
                    self.server(id).replicas.get(&asked).is_some_and(|it| it.lead.is_some());
                self.happenings.extend(leads.then_some(Happening::AnsweredAsLeader(id, asked)));
                let code = Some(if self.tables.get(HIDDEN).is_some_and(|it| it.id == table_id) {
                    code::AUTHORIZATION
                } else if leads {
                    code::OFFSET_OUT_OF_RANGE
                } else {
                    code::NOT_LEADER_OR_FOLLOWER
                });
                let log = self.server(id).disk.get(&asked).filter(|_| leads);
                let message =
                    log.map(|log| format!("log segments from offset 0 up to {}.", log.rows.len()));
                FetchedBucket { partition_id, bucket, code, message }
            };
            FetchedTable { table_id, buckets: buckets.into_iter().map(answer).collect() }
        };
        FetchLogResponse { tables: request.tables.into_iter().map(table).collect() }
    }

    fn offsets(&mut self, id: i32, request: ListOffsetsRequest) -> ListOffsetsResponse {
        const LEADER_START: i32 = 3;
        let ListOffsetsRequest {
            follower,
            offset_type,
            table_id,
            partition_id,
            buckets,
            bucket_count,
            ..
        } = request;
        let first = BucketId::from(BucketRef { table_id, partition_id, bucket: 0 });
        assert!(follower >= 0 || !self.is_live(first) || !self.is_misrouted(first, bucket_count));
        let server = self.server(id);
        let answer = |bucket| {
            let asked = BucketId::from(BucketRef { table_id, partition_id, bucket });
            let offset = server.replicas.get(&asked).map(|replica| match offset_type {
                LEADER_START => replica.lead.as_ref().map_or(-1, |lead| lead.began_at as i64),
                _ => {
                    let log = &server.disk[&asked];
                    log.mark.filter(|_| follower < 0).unwrap_or(log.rows.len()) as i64
                }
            });
            offset.inspect(|_| server.note_seen(asked));
            let code = offset.is_none().then_some(code::NOT_LEADER_OR_FOLLOWER);
            BucketOffset { bucket, code, message: None, offset }
        };
        ListOffsetsResponse { buckets: buckets.into_iter().map(answer).collect() }
    }
}
