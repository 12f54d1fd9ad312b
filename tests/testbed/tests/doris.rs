//! The fault proxy and the faults, on whichever frontend the environment gives.

use std::thread::{self, JoinHandle};

use mysql_async::{Conn, OptsBuilder, SslOpts, prelude::Queryable};
use testbed::{Doris, DorisClient, Interference, Reply, until};

const CREATE: &str = "CREATE TABLE shop.t (id BIGINT, n INT) DUPLICATE KEY (id) \
                      DISTRIBUTED BY HASH (id) BUCKETS 1";
const HEAVY: &str = "ALTER TABLE shop.t MODIFY COLUMN n BIGINT";

fn with_database(doris: Doris) -> Doris {
    doris.sql("CREATE DATABASE shop");
    doris
}

fn proxied(doris: &Doris) -> DorisClient {
    let (user, password) = doris.login();
    DorisClient::connect(&doris.address(), &user, &password).expect("a session")
}

/// Gives None if the connection closes first.
fn send(doris: &Doris, statement: &'static str) -> JoinHandle<Option<Reply>> {
    let mut client = proxied(doris);
    thread::spawn(move || client.query(statement).ok())
}

fn job(doris: &Doris, list: &str, column: &str) -> String {
    let jobs = doris.sql(&format!("SHOW ALTER TABLE {list} FROM shop"));
    jobs.last().and_then(|job| job[column].clone()).unwrap_or_default()
}

/// Gives the guard of the backend that it stopped.
fn orphan(doris: &Doris) -> impl Sized + use<> {
    doris.sql(CREATE);
    let stopped = doris.stop_backend();
    doris.sql(HEAVY);
    until("the job parks", || doris.state("t") == "WAITING_STABLE");
    doris.sql("CANCEL ALTER TABLE COLUMN FROM shop.t");
    stopped
}

#[test]
fn a_refusal_spares_the_skipped_statements_and_ends_with_its_guard() {
    let doris = with_database(Doris::start());
    let (mut client, fault) = (proxied(&doris), doris.fault("SYNC", 1, Interference::Refuse("no")));
    assert_eq!(client.query("SYNC").unwrap(), Reply::Done);
    assert!(matches!(client.query("SYNC").unwrap(), Reply::Failed(why) if why.message == "no"));
    assert_eq!(fault.hits(), 1);
    drop(fault);
    for statement in ["SYNC", CREATE, CREATE, "DESC shop.t"] {
        client.query(statement).unwrap();
    }
    let delivered: Vec<bool> = doris.statements().iter().map(|s| s.was_delivered).collect();
    assert_eq!(delivered, [true, false, true, true, true, true]);
    assert_eq!(doris.changes(), [CREATE]);
}

#[test]
fn a_lost_reply_takes_effect_and_a_lost_request_does_not() {
    for (what, takes_effect) in
        [(Interference::LoseReply, true), (Interference::LoseRequest, false)]
    {
        let doris = with_database(Doris::start());
        let (fault, reply) = (doris.fault("CREATE", 0, what), send(&doris, CREATE));
        fault.wait_for_hits(1);
        assert_eq!(doris.table_id("t").is_some(), takes_effect);
        assert_eq!(doris.changes().len(), usize::from(takes_effect));
        drop((fault, doris));
        assert_eq!(reply.join().unwrap(), None);
    }
}

#[test]
fn only_a_slow_statement_shows_in_the_process_list_while_it_waits() {
    for (doris, what) in
        [(Doris::start(), Interference::Delay), (Doris::stand_in(), Interference::Slow)]
    {
        let doris = with_database(doris);
        let (fault, reply) = (doris.fault("CREATE", 0, what), send(&doris, CREATE));
        fault.wait_for_hits(1);
        let processes = doris.sql("SHOW FULL PROCESSLIST");
        let shows = processes.iter().any(|process| process["Info"].as_deref() == Some(CREATE));
        assert_eq!((shows, doris.table_id("t")), (what == Interference::Slow, None));
        drop(fault);
        assert_eq!(reply.join().unwrap(), Some(Reply::Done));
        assert!(doris.table_id("t").is_some());
    }
}

#[test]
fn a_held_job_finishes_when_released() {
    let doris = with_database(Doris::start_for_faults());
    doris.sql(CREATE);
    let hold = doris.hold_jobs();
    doris.sql(HEAVY);
    until("the job runs", || job(&doris, "COLUMN", "State") == "RUNNING");
    (0..20).for_each(|_| doris.tick());
    assert_eq!(doris.state("t"), "SCHEMA_CHANGE");
    drop(hold);
    until("the table is NORMAL", || doris.state("t") == "NORMAL");
}

#[test]
fn a_restart_closes_connections_clears_an_orphan_and_dooms_a_rollup() {
    let doris = with_database(Doris::start_for_faults());
    doris.sql(&CREATE.replace("shop.t", "shop.other"));
    let (stopped, mut client) = (orphan(&doris), proxied(&doris));
    doris.sql("ALTER TABLE shop.other ADD ROLLUP r (n, id)");
    assert_eq!(doris.state("t"), "WAITING_STABLE");
    doris.restart_master();
    assert!(client.query("SYNC").is_err());
    assert_eq!(doris.state("t"), "NORMAL");
    drop(stopped);
    until("the rollup ends", || doris.state("other") == "NORMAL");
    assert!(job(&doris, "ROLLUP", "Msg").contains("'now_string' was not present"));
}

#[test]
fn a_fixed_release_leaves_no_orphan() {
    let doris = with_database(Doris::stand_in());
    doris.fix_the_bug();
    let _stopped = orphan(&doris);
    assert_eq!(doris.state("t"), "NORMAL");
}

#[test]
fn a_wrong_password_is_refused() {
    let doris = Doris::stand_in();
    let refusal = doris.connect(&doris.login().0, "wrong").err().unwrap();
    assert_eq!(refusal, "Access denied for user 'admin@127.0.0.1' (using password: YES)");
}

#[test]
#[should_panic(expected = "did not understand")]
fn a_statement_that_was_not_understood_fails_the_test() {
    Doris::stand_in().try_sql("SHOW NONSENSE").unwrap_err();
}

/// With the operator's client library.
async fn connect(doris: &Doris, address: &str, tls: Option<SslOpts>) -> mysql_async::Result<Conn> {
    let ((host, port), (user, password)) = (address.split_once(':').unwrap(), doris.login());
    let place = OptsBuilder::default().ip_or_hostname(host).tcp_port(port.parse().unwrap());
    Conn::new(place.user(Some(user)).pass(Some(password)).prefer_socket(false).ssl_opts(tls)).await
}

#[tokio::test]
async fn mysql_async_reads_through_the_proxy_but_chokes_on_a_missing_replica() {
    let doris = with_database(Doris::stand_in());
    doris.sql(&format!("{CREATE} PROPERTIES ('replication_num' = '2')"));
    let mut session = connect(&doris, &doris.address(), None).await.unwrap();
    let replicas = "SHOW REPLICA STATUS FROM shop.t";
    assert_eq!(session.query::<mysql_async::Row, _>(replicas).await.unwrap().len(), 2);
    let _hold = doris.hold_jobs();
    session.query_drop("ALTER TABLE shop.t SET ('replication_num' = '3')").await.unwrap();
    let error = session.query::<mysql_async::Row, _>(replicas).await.unwrap_err();
    assert!(error.to_string().contains("buf doesn't have enough data"), "{error}");
}

#[tokio::test]
async fn the_certificate_is_good_only_for_localhost() {
    let doris = Doris::stand_in();
    let (address, issuer) = doris.tls();
    let tls = Some(SslOpts::default().with_root_certs(vec![issuer.into_bytes().into()]));
    connect(&doris, &address, tls.clone()).await.unwrap().query_drop("SYNC").await.unwrap();
    assert!(connect(&doris, &address.replace("localhost", "127.0.0.1"), tls).await.is_err());
}
