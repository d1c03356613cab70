//! Reads, writes and definitions in a replica set, and nodes that come and go.

use rustix::process::Signal;

use crate::barrow::Barrow;
use crate::set::{Set, UNAIDED};

#[tokio::test]
async fn a_single_server_grows_into_a_set_with_its_data() {
    let barrow = Barrow::new();
    let before = "CREATE TYPE pair (a int, b text);
        CREATE TABLE t (p int, c int, s text STATIC, v int, l list<int>, u frozen<pair>, PRIMARY KEY (p, c));
        CREATE MATERIALIZED VIEW by_v AS SELECT v, p, c FROM t WHERE v IS NOT NULL PRIMARY KEY (v, p, c);
        INSERT INTO t (p, c, v) SELECT value % 10, value, value FROM generate_series(1, 5000);
        DELETE FROM t WHERE p = 3; DELETE FROM t WHERE p = 4 AND c < 100; COMPACT;
        INSERT INTO t VALUES (1, 1, 'shared', 7, [1], {a: 1, b: 'x'});
        CREATE TABLE hits (id int PRIMARY KEY, n counter)";
    barrow.sql("0", before).unwrap();
    let mut set = Set::new(barrow, &[]);
    assert!(set.refusal(0, "0", &[]).contains("the counter in table \"public.hits\""));
    set.barrow.sql("0", "DROP TABLE hits").unwrap();
    for node in 0..3 {
        set.start(node).await;
    }
    set.on_each("SELECT count(*), (SELECT count(*) FROM by_v) FROM t", "4490,4490").await;
    set.on_each(
        "SELECT kind FROM system.tombstones WHERE cause = 'delete' ORDER BY 1",
        "partition\nrange",
    )
    .await;
    set.on_each("SELECT state, count(*) FROM system.replicas GROUP BY 1", "up,3").await;

    for node in 0..3 {
        set.ok(node, &format!("UPDATE t SET l = l + [{}] WHERE p = 1 AND c = 1", node + 2)).await;
    }
    set.ok(1, "ALTER TABLE t ADD w text").await;
    set.ok(2, "UPDATE t SET w = 'new', v = -1 WHERE p = 1 AND c = 1").await;
    assert_eq!(
        set.ok(0, "SELECT s, l, w FROM t WHERE p = 1 AND c = 1").await,
        "shared,{1,2,3,4},new"
    );
    assert_eq!(set.ok(1, "SELECT p, c FROM by_v WHERE v = -1").await, "1,1");

    // Too large for the log, and so sent from its segment.
    let many =
        "INSERT INTO t (p, c, w) SELECT 20, value, repeat('x', 200) FROM generate_series(1, 20000)";
    set.ok(2, &format!("SET LOCAL consistency = all; {many}")).await;
    set.on_each("SELECT count(*) FROM t WHERE p = 20", "20000").await;
    set.ok(0, "DELETE FROM t WHERE w LIKE 'x%' AND c % 2 = 0").await;
    assert_eq!(set.ok(1, "SELECT count(*) FROM t WHERE p = 20").await, "10000");
    let received = set.ok(1, "REPAIR").await;
    assert!(received.lines().all(|line| line.split(',').nth(1) == Some("0")), "{received}");

    set.kill(2).await;
    set.ok(0, "TRUNCATE t").await;
    for number in 0..12 {
        set.ok(number % 2, &format!("CREATE TABLE more{number} (id int PRIMARY KEY)")).await;
    }
    set.ok(1, "CREATE ROLE reader READ ONLY").await;
    set.start(2).await;
    set.on_each("SELECT count(*) FROM (SELECT c FROM by_v UNION ALL SELECT id FROM more11)", "0")
        .await;
    set.on_each("SELECT count(*) FROM pg_roles WHERE rolname = 'reader'", "1").await;
}

#[tokio::test]
async fn what_needs_one_lock_for_all_nodes_is_refused() {
    let mut set = Set::new(Barrow::new(), &[]);
    set.start(0).await;
    set.ok(0, "CREATE TABLE t (id int PRIMARY KEY, n int, m int, s set<int>)").await;
    for refused in [
        "CREATE TABLE c (id int PRIMARY KEY, n counter)",
        "ALTER TABLE t ADD d int DEFAULT 1",
        "INSERT INTO t (id) VALUES (1) IF NOT EXISTS",
        "INSERT INTO t (id) VALUES (1) ON CONFLICT DO NOTHING",
        "BEGIN BATCH DELETE FROM t WHERE id = 1 IF n = 1; APPLY BATCH",
        "UPDATE t SET n = n + 1 WHERE id = 1",
        "UPDATE t SET n = m, m = n",
        "UPDATE t SET n = 2 WHERE id = 1 AND n = 1",
        "UPDATE t SET n = (SELECT max(u.n) + 1 FROM t u) WHERE id = 1",
        "UPDATE t SET n = u.n + 1 FROM t u WHERE u.id = t.id",
        "SELECT * FROM t WHERE id = 1 FOR UPDATE",
    ] {
        let error = set.error(0, refused).await;
        assert!(
            error.starts_with("0A000") && error.contains("in a replica set"),
            "{refused}: {error}"
        );
    }
    set.ok(0, "INSERT INTO t VALUES (1, 1, 5, {1})").await;
    set.ok(0, "UPDATE t SET n = m + 1, s = s + {2} WHERE m = 5").await;
    assert_eq!(set.ok(0, "SELECT n, s FROM t").await, "6,{1,2}");
}

#[tokio::test]
async fn hints_outlive_a_crash_and_are_replayed() {
    let mut set = Set::of_three(Barrow::new(), &["--set", "repair_interval_seconds=0"]).await;
    set.ok(0, "CREATE TABLE t (id int PRIMARY KEY)").await;
    set.kill(2).await;
    for id in 0..5 {
        set.ok(0, &format!("INSERT INTO t VALUES ({id})")).await;
    }
    set.kill(0).await;
    set.start(0).await;
    const HINTS: &str = "SELECT sum(pending_hints) FROM system.replicas";
    assert_eq!(set.local(0, HINTS).await, "5");
    set.start(2).await;
    set.until(0, HINTS, "0").await;
    assert_eq!(set.local(2, "SELECT count(*) FROM t").await, "5");
}

#[tokio::test]
async fn no_hints_are_kept_past_their_window() {
    let mut set = Set::of_three(Barrow::new(), &["--set", "max_hint_window_seconds=1"]).await;
    set.ok(0, "CREATE TABLE t (id int PRIMARY KEY)").await;
    set.kill(2).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    set.ok(0, "INSERT INTO t VALUES (1)").await;
    assert_eq!(set.local(0, "SELECT sum(pending_hints) FROM system.replicas").await, "0");
}

#[tokio::test]
async fn a_quorum_read_filters_limits_and_counts_after_reconciling() {
    let mut set = Set::of_three(Barrow::new(), &UNAIDED).await;
    set.ok(0, "CREATE TABLE t (p int, c int, s int STATIC, v int, PRIMARY KEY (p, c))").await;
    set.ok(0, "CREATE TABLE b (id int PRIMARY KEY, v int)").await;
    set.ok(
        0,
        "CREATE MATERIALIZED VIEW by_v AS SELECT * FROM b WHERE v IS NOT NULL PRIMARY KEY (v, id)",
    )
    .await;
    let rows =
        "INSERT INTO t (p, c, v) SELECT value / 10, value % 10, 1 FROM generate_series(0, 99)";
    set.ok(0, &format!("SET LOCAL consistency = all; {rows}; INSERT INTO b VALUES (1, 1)")).await;
    set.kill(2).await;
    let missed = "DELETE FROM t WHERE p = 0 AND c < 5; UPDATE t SET v = 2 WHERE p = 1 AND c = 3;
        DELETE FROM t WHERE p = 2; UPDATE t SET s = 9 WHERE p = 3; UPDATE t SET v = 2 WHERE p = 4 AND c = 0;
        DELETE FROM t WHERE p >= 9; UPDATE b SET v = 2 WHERE id = 1; INSERT INTO t (p, c, v) VALUES (6, 10, 1)";
    set.ok(0, missed).await;
    set.start(2).await;
    set.kill(0).await;
    for (sql, stale, reconciled) in [
        ("SELECT c FROM t WHERE p = 0 LIMIT 2", "0\n1", "5\n6"),
        ("SELECT count(*) FROM t WHERE p = 1 AND v = 1", "10", "9"),
        ("SELECT v FROM t WHERE p = 2 AND c = 2", "1", ""),
        ("SELECT s FROM t WHERE p = 3 AND c = 2", "NULL", "9"),
        ("SELECT id FROM by_v WHERE v = 1", "1", ""),
        ("SELECT (SELECT max(p) FROM t WHERE p > 7)", "9", "8"),
    ] {
        assert_eq!(set.local(2, sql).await, stale, "{sql}");
        assert_eq!(set.ok(2, sql).await, reconciled, "{sql}");
        assert_eq!(set.local(2, sql).await, reconciled, "{sql}");
    }
    assert_eq!(
        set.local(2, "SELECT kind FROM system.tombstones WHERE partition_key = '2'").await,
        "partition"
    );
    set.ok(2, "DELETE FROM t WHERE p = 4 AND v = 1").await;
    assert_eq!(set.ok(1, "SELECT c FROM t WHERE p = 4").await, "0");

    // The node that is asked is repaired too.
    let sql = "SELECT count(*) FROM t WHERE p = 6";
    assert_eq!(set.ok(1, sql).await, "11");
    assert_eq!(set.local(2, sql).await, "11");
}

#[tokio::test]
async fn too_few_nodes_say_whether_the_write_may_have_been_applied() {
    let mut set = Set::of_three(Barrow::new(), &[]).await;
    set.ok(0, "CREATE TABLE t (id int PRIMARY KEY)").await;
    set.kill(2).await;
    let error = set.error(0, "SET LOCAL consistency = all; INSERT INTO t VALUES (1)").await;
    assert!(
        error.starts_with("53000 the write was not applied: consistency all needs 3 of 3"),
        "{error}"
    );
    assert!(error.contains(&set.address(2)), "{error}");

    set.server(1).signal(Signal::STOP);
    let error = set.error(0, "INSERT INTO t VALUES (2)").await;
    assert!(error.starts_with("40003 the write may have been applied"), "{error}");
    set.kill(1).await;
    for sql in [
        "INSERT INTO t VALUES (3)",
        "SELECT * FROM t",
        "DROP TABLE t",
        "BEGIN; DELETE FROM t WHERE id = 2; COMMIT",
    ] {
        let error = set.error(0, sql).await;
        assert!(error.starts_with("53000") && error.contains("needs 2 of 3"), "{sql}: {error}");
    }
    assert_eq!(set.local(0, "INSERT INTO t VALUES (4); SELECT id FROM t").await, "2\n4");
}

#[tokio::test]
async fn only_the_right_directory_and_secret_get_in() {
    let barrow = Barrow::new();
    std::fs::write(barrow.path("secret"), "the secret of this set").unwrap();
    barrow.sql("own", "CREATE TABLE t (id int PRIMARY KEY)").unwrap();
    let mut set = Set::of_three(barrow, &["--peer-secret-file", "secret"]).await;
    assert!(set.refusal(3, "own", &[]).contains("has tables of its own"));

    set.kill(2).await;
    assert!(
        set.refusal(3, "2", &[]).contains(&format!("belongs to the member at {}", set.address(2)))
    );
    assert!(set.refusal(2, "empty", &[]).contains("Run REMOVE REPLICA"));
    let alone = set.barrow.run(&["serve", "--data", "2", "--listen", "127.0.0.1:0"]).unwrap_err();
    assert!(alone.contains("--peer-listen"), "{alone}");
    set.kill(0).await;
    assert!(set.refusal(0, "wiped", &[]).contains("this directory is not that member's"));

    set.start(0).await;
    std::fs::write(set.barrow.path("secret"), "the secret of another set").unwrap();
    assert!(set.refusal(3, "3", &[]).contains("the secret in --peer-secret-file differs"));
    let exposed =
        set.barrow.run(&["serve", "--data", "3", "--peer-listen", "0.0.0.0:7442"]).unwrap_err();
    assert!(exposed.contains("needs a shared secret and TLS"), "{exposed}");
}

#[tokio::test]
async fn joining_is_no_way_around_passwords() {
    let mut set = Set::new(Barrow::new(), &[]);
    set.start(0).await;
    set.ok(0, "CREATE ROLE root ADMIN PASSWORD 'only root knows'").await;
    assert!(set.refusal(1, "1", &[]).contains("a new member needs a shared secret"));
}

#[tokio::test]
async fn a_definition_during_the_build_of_a_view_does_not_drop_it() {
    let set = Set::of_three(Barrow::new(), &UNAIDED).await;
    set.ok(0, "CREATE TABLE t (id int PRIMARY KEY, v int)").await;
    set.ok(0, "SET LOCAL consistency = all; INSERT INTO t SELECT value, value FROM generate_series(1, 30000)").await;
    let is_built = std::cell::Cell::new(false);
    let build = async {
        set.ok(0, "CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL PRIMARY KEY (v, id)").await;
        is_built.set(true);
    };
    let define = async {
        // Only while node 1 builds the view does a write to its base have to wait there.
        let write = "SET LOCAL statement_timeout = 100; DELETE FROM t WHERE id = 0";
        while !is_built.get() && set.query(1, write).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        set.ok(1, "CREATE KEYSPACE other").await;
    };
    tokio::join!(build, define);
    set.on_each("SELECT count(*) FROM by_v", "30000").await;
}

#[tokio::test]
async fn a_long_statement_on_a_peer_holds_up_only_its_own_table() {
    let mut set = Set::of_three(Barrow::new(), &[]).await;
    set.ok(0, "CREATE TABLE held (id bigint PRIMARY KEY); CREATE TABLE free (id int PRIMARY KEY)")
        .await;
    set.kill(2).await;
    let endless = "SET statement_timeout = '8s';
            DELETE FROM held WHERE id = (SELECT count(*) FROM generate_series(1, 1000000000000) WHERE value % 7 = 1)";
    let writes = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        set.local(0, "INSERT INTO held VALUES (1)").await;
        set.ok(0, "INSERT INTO free VALUES (1)").await;
    };
    tokio::join!(set.error(1, endless), writes);
    set.until(1, "SELECT id FROM held", "1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_of_another_protocol_version_is_refused() {
    let set = Set::new(Barrow::new(), &[]);
    // Like a later release, it has no service of this version's name.
    let incoming = tonic::transport::server::TcpIncoming::bind(set.address(0).parse().unwrap());
    let later = tonic::transport::Server::builder().add_routes(Default::default());
    tokio::spawn(later.serve_with_incoming(incoming.unwrap()));
    let refusal = set.refusal(1, "1", &[]);
    assert!(refusal.contains("run the same release of Barrow on every member"), "{refusal}");
}
