//! Deleted data in a replica set: it never comes back by itself, and it is purged in the end.

use std::time::Duration;

use crate::barrow::Barrow;
use crate::set::{Set, UNAIDED};

const TOMBSTONES: &str = "SELECT count(*) FROM system.tombstones";
const BLOCKERS: &str =
    "SELECT DISTINCT blocker FROM system.purge_blockers WHERE reason = 'replica'";
const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v text) WITH gc_grace_seconds = 1";

async fn outlast_grace() {
    tokio::time::sleep(Duration::from_millis(1100)).await;
}

/// Node 2 misses a delete, and the others compact after its grace.
async fn miss_a_delete(barrow: Barrow) -> Set {
    let mut set = Set::of_three(barrow, &UNAIDED).await;
    set.ok(0, TABLE).await;
    set.ok(0, "SET LOCAL consistency = all; INSERT INTO t VALUES (1, 'doomed'), (2, 'kept')").await;
    set.kill(2).await;
    set.ok(0, "DELETE FROM t WHERE id = 1").await;
    outlast_grace().await;
    set.ok(0, "COMPACT").await;
    set.ok(1, "COMPACT").await;
    set
}

#[tokio::test]
async fn a_row_deleted_while_a_node_was_down_stays_deleted_and_is_then_purged() {
    let mut set = miss_a_delete(Barrow::new()).await;
    set.on_each(TOMBSTONES, "1").await;
    set.on_each(BLOCKERS, &set.address(2)).await;
    assert!(set.error(0, "REPAIR").await.contains("needs every replica"));

    set.start(2).await;
    assert_eq!(set.local(2, "SELECT v FROM t").await, "doomed\nkept");
    set.ok(2, "REPAIR").await;
    set.on_each("SELECT v FROM t", "kept").await;
    for node in set.running() {
        set.ok(node, "COMPACT").await;
        // Those that have not purged yet must not hand the tombstone back.
        set.ok(node, "REPAIR").await;
    }
    set.on_each(TOMBSTONES, "0").await;
    set.on_each("SELECT v FROM t", "kept").await;
}

#[tokio::test]
#[cfg(debug_assertions)]
async fn purging_on_time_alone_makes_a_zombie_of_it() {
    let mut set =
        miss_a_delete(Barrow::new().with_variable("BARROW_TEST_PURGE_ON_TIME_ALONE", "1")).await;
    set.start(2).await;
    set.ok(2, "REPAIR").await;
    set.on_each("SELECT v FROM t", "doomed\nkept").await;
}

#[tokio::test]
async fn a_set_repairs_and_purges_with_no_command() {
    let mut set = Set::of_three(Barrow::new(), &["--set", "hinted_handoff=off"]).await;
    set.ok(0, &format!("{TABLE} AND purge_deadline_seconds = 2")).await;
    set.ok(0, "SET LOCAL consistency = all; INSERT INTO t VALUES (1, 'doomed'), (2, 'kept')").await;
    set.kill(2).await;
    set.ok(1, "DELETE FROM t WHERE id = 1").await;
    set.start(2).await;
    for node in set.running() {
        set.until(node, "SELECT v FROM t", "kept").await;
        set.until(node, TOMBSTONES, "0").await;
    }
}

#[tokio::test]
async fn an_open_transaction_holds_the_horizon_back() {
    let mut set = Set::of_three(Barrow::new(), &UNAIDED).await;
    set.ok(0, TABLE).await;
    set.ok(0, "SET LOCAL consistency = all; INSERT INTO t VALUES (1, 'doomed')").await;
    set.ok(0, "BEGIN; DELETE FROM t WHERE id = 1").await;
    outlast_grace().await;
    set.ok(1, "REPAIR").await;
    set.kill(2).await;
    set.ok(0, "COMMIT").await;
    set.ok(0, "COMPACT").await;
    set.ok(1, "COMPACT").await;
    set.start(2).await;
    set.ok(2, "REPAIR").await;
    set.on_each("SELECT count(*) FROM t", "0").await;
}

#[tokio::test]
async fn purging_goes_on_without_a_removed_node_which_is_then_refused() {
    let mut set = miss_a_delete(Barrow::new()).await;
    assert!(set.error(0, "REMOVE REPLICA '127.0.0.1:1'").await.contains("no member is at"));
    set.ok(1, &format!("REMOVE REPLICA '{}'", set.address(2))).await;
    set.on_each("SELECT count(*) FROM system.replicas", "2").await;
    set.ok(0, "COMPACT").await;
    set.ok(1, "COMPACT").await;
    set.on_each(TOMBSTONES, "0").await;

    let refusal = set.refusal(2, "2", &[]);
    assert!(
        refusal.contains("has been removed")
            && refusal.contains("empty the directory 2, and start it again with --join"),
        "{refusal}"
    );
    set.start_on(2, "rebuilt").await;
    set.on_each("SELECT v FROM t", "kept").await;
}

#[tokio::test]
async fn a_backup_rejoins_only_if_it_is_newer_than_the_horizon() {
    let barrow = Barrow::new();
    std::fs::create_dir(barrow.path("files")).unwrap();
    let mut set = Set::of_three(barrow, &[&UNAIDED[..], &["--files", "files"]].concat()).await;
    set.ok(0, TABLE).await;
    // All writes go through the node that is restored, which must not take its lost ones as had.
    set.ok(2, "INSERT INTO t VALUES (1, 'doomed'), (2, 'kept')").await;
    set.ok(2, "BACKUP TO 'old'").await;
    set.ok(2, "DELETE FROM t WHERE id = 1").await;
    set.ok(0, "PURGE TABLE t").await;
    set.ok(2, "BACKUP TO 'new'").await;
    set.ok(2, "SET LOCAL consistency = all; CREATE TABLE later (id int PRIMARY KEY); INSERT INTO t VALUES (3, 'later')").await;
    set.kill(2).await;

    for backup in ["old", "new"] {
        set.barrow.run(&["restore", "--data", backup, &format!("files/{backup}")]).unwrap();
    }
    let refusal = set.refusal(2, "old", &[]);
    assert!(
        refusal.contains("older than its replica set's purge horizon")
            && refusal.contains("REMOVE REPLICA"),
        "{refusal}"
    );
    set.start_on(2, "new").await;
    assert_eq!(
        set.ok(2, "SELECT v FROM t UNION ALL SELECT 'x' FROM later ORDER BY 1").await,
        "kept\nlater"
    );

    // A member's own directory is only read without its set, but a backup is a database of its own.
    set.kill(1).await;
    assert!(set.barrow.sql("1", "DELETE FROM t").unwrap_err().contains("belongs to a replica set"));
    let alone = "DELETE FROM t WHERE id = 2; PURGE TABLE t; SELECT count(*) FROM system.tombstones";
    assert_eq!(set.barrow.sql("files/new", alone).unwrap(), "0");
}

#[tokio::test]
async fn a_backup_and_a_member_that_was_away_cannot_undo_what_was_agreed() {
    let barrow = Barrow::new();
    std::fs::create_dir(barrow.path("files")).unwrap();
    let mut set = Set::of_three(barrow, &[&UNAIDED[..], &["--files", "files"]].concat()).await;
    set.ok(0, TABLE).await;
    set.ok(1, "BACKUP TO 'before'").await;
    set.kill(2).await;
    set.ok(0, "DROP TABLE t; CREATE TABLE newer (id int PRIMARY KEY)").await;
    set.ok(0, "INSERT INTO newer VALUES (1)").await;
    set.kill(0).await;
    set.kill(1).await;
    set.barrow.run(&["restore", "--data", "restored", "files/before"]).unwrap();

    set.start(2).await;
    let restored = set.start_later(1, "restored");
    // Long enough for the two to elect a leader, if they would.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert!(set.error(2, "CREATE KEYSPACE other").await.contains("nothing was changed"));
    set.start(0).await;
    restored(&mut set).await;
    assert_eq!(set.local(1, "SELECT id FROM newer").await, "1");
    set.ok(2, "CREATE KEYSPACE other").await;
    set.on_each("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", "newer").await;
}

#[tokio::test]
async fn undelete_finds_values_that_its_node_never_had() {
    let mut set = Set::of_three(Barrow::new(), &UNAIDED).await;
    set.ok(0, "CREATE TABLE t (p int, c int, v text, PRIMARY KEY (p, c))").await;
    set.ok(0, "SET LOCAL consistency = all; INSERT INTO t VALUES (1, 1, 'first')").await;
    set.kill(2).await;
    set.ok(0, "INSERT INTO t VALUES (1, 1, 'second'), (1, 2, 'only')").await;
    set.ok(1, "DELETE FROM t WHERE p = 1").await;
    set.ok(0, "COMPACT").await;
    set.start(2).await;
    set.ok(2, "SET LOCAL consistency = all; UNDELETE FROM t WHERE p = 1").await;
    set.on_each("SELECT v FROM t", "second\nonly").await;
}

#[tokio::test]
async fn purge_erases_on_every_node_and_in_hints() {
    let mut set = Set::of_three(Barrow::new(), &["--set", "repair_interval_seconds=0"]).await;
    set.ok(0, "CREATE TABLE t (id int PRIMARY KEY, v text)").await;
    set.kill(2).await;
    set.ok(0, "INSERT INTO t VALUES (1, 'Zq8Xw3secret')").await;
    set.ok(1, "DELETE FROM t WHERE id = 1").await;
    let holders = |set: &Set| {
        let files =
            ["0", "1", "2"].into_iter().flat_map(|data| set.barrow.path(data).read_dir().unwrap());
        let contents = files.filter_map(|file| std::fs::read(file.unwrap().path()).ok());
        contents.filter(|bytes| bytes.windows(6).any(|part| part == b"Zq8Xw3")).count()
    };
    assert_eq!(holders(&set), 3, "two logs and a file of hints");
    assert!(set.error(0, "PURGE TABLE t").await.contains("needs every replica"));
    set.start(2).await;
    set.ok(2, "PURGE TABLE t").await;
    assert_eq!(holders(&set), 0);
    set.on_each(TOMBSTONES, "0").await;
    set.ok(0, "UNDELETE FROM t").await;
    set.on_each("SELECT count(*) FROM t", "0").await;
}

const HINTS: &str = "SELECT sum(pending_hints) FROM system.replicas";

#[tokio::test]
async fn a_hint_from_before_a_purge_is_refused() {
    let mut set = Set::of_three(Barrow::new(), &["--set", "repair_interval_seconds=0"]).await;
    set.ok(0, TABLE).await;
    set.kill(2).await;
    set.ok(0, "INSERT INTO t VALUES (1, 'doomed')").await;
    let mut files = set.barrow.path("0").read_dir().unwrap().map(|file| file.unwrap().path());
    let path = files.find(|path| path.extension().is_some_and(|it| it == "hints")).unwrap();
    let hint = std::fs::read(&path).unwrap();
    set.start(2).await;
    set.ok(0, "DELETE FROM t WHERE id = 1").await;
    set.ok(0, "PURGE TABLE t").await;

    set.kill(0).await;
    std::fs::write(&path, &hint[..hint.len() - 1]).unwrap();
    assert!(set.barrow.run(&["verify", "--data", "0"]).unwrap_err().contains(".hints"));
    std::fs::write(&path, hint).unwrap();
    set.start(0).await;
    set.until(0, HINTS, "0").await;
    set.on_each("SELECT count(*) FROM t", "0").await;
}

#[tokio::test]
async fn a_backdated_hint_stays_hidden_where_its_tombstone_is_gone() {
    let mut set = Set::of_three(Barrow::new(), &["--set", "repair_interval_seconds=0"]).await;
    set.ok(0, TABLE).await;
    set.ok(0, "DELETE FROM t WHERE id = 1; DELETE FROM t WHERE id > 5").await;
    set.ok(0, "REPAIR").await;
    set.kill(2).await;
    set.ok(0, "INSERT INTO t VALUES (1, 'doomed'), (7, 'doomed') USING TIMESTAMP 1").await;
    set.kill(0).await;
    outlast_grace().await;
    set.start(2).await;
    set.ok(2, "COMPACT").await;
    assert_eq!(set.local(2, TOMBSTONES).await, "0");
    set.start(0).await;
    set.until(0, HINTS, "0").await;
    set.on_each("SELECT count(*) FROM t", "0").await;
}

#[tokio::test]
async fn a_backup_from_when_the_founder_was_alone_is_refused() {
    let barrow = Barrow::new();
    std::fs::create_dir(barrow.path("files")).unwrap();
    let mut set = Set::new(barrow, &[&UNAIDED[..], &["--files", "files"]].concat());
    set.start(0).await;
    set.ok(0, TABLE).await;
    set.ok(0, "BACKUP TO 'alone'").await;
    set.start(1).await;
    set.kill(0).await;
    set.barrow.run(&["restore", "--data", "alone", "files/alone"]).unwrap();
    assert!(set.refusal(0, "alone", &[]).contains("before its replica set had other members"));
}
