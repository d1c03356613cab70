//! Backups in S3.

use std::collections::BTreeSet;
use std::path::Path;

use crate::barrow::Barrow;
use crate::seaweed::{ACCESS_KEY, Seaweed};

const URL: &str = "s3://backups/shop";
const TOTALS: &str = "SELECT count(*), sum(k), max(v) FROM t";

/// Rows `first..=last`, which hardly compress, in a segment of their own.
fn insert(first: u32, last: u32) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS t (k int PRIMARY KEY, v text, filler text);
         INSERT INTO t SELECT value, 'a', {} FROM generate_series({first}, {last}); FLUSH",
        ["uuid()::text"; 8].join(" || ")
    )
}

/// The files and bytes that it uploaded.
fn back_up(barrow: &Barrow, data: &str, url: &str) -> (u64, u64) {
    let receipt = barrow.sql(data, &format!("BACKUP TO '{url}'")).unwrap();
    let fields: Vec<_> = receipt.split(',').collect();
    assert_eq!(fields[0], url);
    (fields[2].parse().unwrap(), fields[3].parse().unwrap())
}

fn objects(s3: &Seaweed) -> BTreeSet<String> {
    s3.list("backups")
        .into_iter()
        .filter(|name| Path::new(name).parent() == Some("shop".as_ref()))
        .collect()
}

fn uploads_only_what_is_new_and_restores(barrow: &Barrow, s3: &Seaweed) {
    barrow.sql("data", &insert(1, 40_000)).unwrap();
    barrow
        .sql("data", "DELETE FROM t WHERE k = 1; FLUSH; UPDATE t SET v = 'b' WHERE k = 2")
        .unwrap();
    let (_, first_bytes) = back_up(barrow, "data", URL);
    assert!(first_bytes > 9 << 20, "{first_bytes} bytes go in one part");
    assert_eq!(barrow.read(URL, TOTALS).unwrap(), "39999,800019999,b");

    barrow.sql("data", &insert(40_001, 40_010)).unwrap();
    let (_, second_bytes) = back_up(barrow, "data", URL);
    assert!(second_bytes < first_bytes / 20, "{second_bytes} bytes after {first_bytes}");
    assert_eq!(barrow.read(URL, TOTALS).unwrap(), "40009,800420054,b");
    assert_eq!(objects(s3).iter().filter(|name| name.ends_with("MANIFEST")).count(), 1);

    assert!(barrow.run(&["verify", "--data", URL]).unwrap().contains("is sound"));
    assert!(barrow.run(&["report", "--data", URL]).unwrap().contains("<bdi>t</bdi>"));
    barrow.run(&["restore", "--data", "restored", URL]).unwrap();
    barrow.sql("restored", "UNDELETE FROM t").unwrap();
    assert_eq!(barrow.sql("restored", TOTALS).unwrap(), "40010,800420055,b");
    assert!(barrow.sql("restored", "PURGE TABLE t").unwrap().contains(URL));
    assert!(barrow.run(&["restore", "--data", "restored", URL]).unwrap_err().contains("not empty"));
    assert!(barrow.sql(URL, "SELECT 1").unwrap_err().contains("barrow restore"));
    assert!(barrow.read(URL, "DELETE FROM t WHERE k = 5").unwrap_err().contains("read"));
}

async fn a_reader_of_the_replaced_backup_is_right_or_told(barrow: &Barrow, s3: &Seaweed) {
    let server = barrow.start(&["serve", "--read-only", "--data", URL]);
    let client = server.connect().await;
    barrow.sql("data", "DELETE FROM t WHERE k > 10; PURGE TABLE t").unwrap();
    back_up(barrow, "data", URL);
    assert!(objects(s3).len() < 8, "{:?}", objects(s3));
    assert_eq!(barrow.read(URL, TOTALS).unwrap(), "9,54,b");
    let error = client.query(TOTALS).await.unwrap_err();
    assert!(error.contains("a newer backup has replaced this one"), "{error}");
}

fn files_of_one_name_are_not_confused(barrow: &Barrow, s3: &Seaweed) {
    for (copy, value) in [("left", "l"), ("right", "r")] {
        barrow.run(&["restore", "--data", copy, URL]).unwrap();
        barrow.sql(copy, &format!("UPDATE t SET v = '{value}' WHERE k = 3; FLUSH")).unwrap();
    }
    let names = |copy: &str| -> BTreeSet<_> {
        let files = barrow.path(copy).read_dir().unwrap();
        files.map(|file| file.unwrap().file_name()).collect()
    };
    assert_eq!(names("left"), names("right"));
    for (copy, totals) in [("left", "9,54,l"), ("right", "9,54,r")] {
        back_up(barrow, copy, URL);
        assert_eq!(barrow.read(URL, TOTALS).unwrap(), totals);
    }
    let dumped = barrow.run(&["dump", "--data", URL, "t"]).unwrap();
    assert!(dumped.contains("\"r\""), "{dumped}");

    barrow.sql("stranger", &insert(1, 3)).unwrap();
    let error = barrow.sql("stranger", &format!("BACKUP TO '{URL}'")).unwrap_err();
    assert!(error.contains("holds the backup of another database"), "{error}");
    back_up(barrow, "stranger", "s3://backups/shop/inner");
    assert!(s3.put("backups/shop/1-2-notes.log", "not a backup's"));
    back_up(barrow, "right", URL);
    assert!(objects(s3).contains("shop/1-2-notes.log"));
    assert_eq!(barrow.read("s3://backups/shop/inner", TOTALS).unwrap(), "3,6,a");
}

fn a_failure_leaves_the_earlier_backup(barrow: &Barrow, s3: &Seaweed) {
    let before = objects(s3);
    barrow.sql("right", &insert(11, 20_000)).unwrap();
    let files = barrow.path("right").read_dir().unwrap().map(|file| file.unwrap().path());
    let largest = files.max_by_key(|path| Path::metadata(path).unwrap().len()).unwrap();
    let mut bytes = std::fs::read(&largest).unwrap();
    bytes[1 << 20] ^= 1;
    std::fs::write(&largest, bytes).unwrap();
    let error = barrow.sql("right", &format!("BACKUP TO '{URL}'")).unwrap_err();
    assert!(error.contains("is damaged"), "{error}");
    assert_eq!(objects(s3), before);
    assert_eq!(barrow.read(URL, TOTALS).unwrap(), "9,54,r");
}

fn one_that_is_stopped_at_any_time_is_whole_or_absent(barrow: &Barrow, s3: &Seaweed) {
    let before = objects(s3);
    barrow.sql("left", &insert(11, 5_000)).unwrap();
    for millis in (0..).map(|power| 5 << power) {
        match barrow.sql("left", &format!("SET statement_timeout = {millis}; BACKUP TO '{URL}'")) {
            Ok(_) => break,
            Err(error) => assert!(error.contains("statement timeout"), "{error}"),
        }
        assert!(objects(s3).is_superset(&before));
        assert_eq!(barrow.read(URL, TOTALS).unwrap(), "9,54,r");
    }
    assert_eq!(barrow.read(URL, TOTALS).unwrap(), "4999,12502499,l");
    assert_eq!(objects(s3).iter().filter(|name| name.ends_with("MANIFEST")).count(), 1);
}

fn of_backups_at_once_one_stays_whole(barrow: &Barrow) {
    let sql = &format!("BACKUP TO '{URL}'");
    for _ in 0..5 {
        let outcomes = std::thread::scope(|scope| {
            ["left", "data"]
                .map(|copy| scope.spawn(move || barrow.sql(copy, sql)))
                .map(|it| it.join())
        });
        for error in outcomes.into_iter().filter_map(|outcome| outcome.unwrap().err()) {
            assert!(error.contains("another backup to it finished"), "{error}");
        }
        barrow.run(&["verify", "--data", URL]).unwrap();
    }
}

async fn clients_name_only_urls_under_the_prefix(barrow: &Barrow) {
    let server = barrow.start(&["serve", "--data", "stranger", "--files", "s3://backups/open"]);
    let client = server.connect().await;
    for target in ["s3://backups/open/one", "two"] {
        let receipt = client.query(&format!("BACKUP TO '{target}'")).await.unwrap();
        assert!(receipt.starts_with("s3://backups/open/"), "{receipt}");
    }
    let outside = barrow.path("outside").display().to_string();
    let refused = [
        ("s3://backups/open-too", "42501"),
        ("s3://others/open/one", "42501"),
        (&outside, "42501"),
        (&format!("file://{outside}"), "42501"),
        ("s3://backups/open/../shop", "22023"),
        ("../shop", "22023"),
    ];
    for (target, code) in refused {
        let error = client.query(&format!("BACKUP TO '{target}'")).await.unwrap_err();
        assert!(error.starts_with(code), "{target}: {error}");
    }
    assert!(client.query("COPY t TO 'rows.csv'").await.unwrap_err().starts_with("0A000"));
}

fn errors_are_clear_and_hold_no_credentials(barrow: &Barrow) {
    let wrong = barrow.with_variable("AWS_SECRET_ACCESS_KEY", "wrong-secret");
    let cases = [
        (wrong.read(URL, TOTALS), "S3 answered SignatureDoesNotMatch"),
        (wrong.sql("data", &format!("BACKUP TO '{URL}'")), "S3 answered SignatureDoesNotMatch"),
        (barrow.read("s3://backups/nothing", TOTALS), "there is no backup at s3://backups/nothing"),
        (
            barrow.read("s3://id:wrong-secret@backups/shop", TOTALS),
            "has the form s3://bucket/prefix",
        ),
    ];
    for (outcome, expected) in cases {
        let error = outcome.unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert!(!error.contains("wrong-secret") && !error.contains(ACCESS_KEY), "{error}");
    }
}

async fn workers_read_it(barrow: &Barrow) {
    barrow.sql("stranger", &insert(4, 30_000)).unwrap();
    back_up(barrow, "stranger", "s3://backups/wide");
    let workers = [barrow.start(&["worker"]), barrow.start(&["worker"])];
    let server = barrow.coordinate("s3://backups/wide", &workers, &[]);
    let client = server.connect().await;
    assert_eq!(client.query(TOTALS).await.unwrap(), "30000,450015000,a");
    assert!(client.query(&format!("EXPLAIN {TOTALS}")).await.unwrap().contains("[Stage 1]"));
}

/// One test, since the server takes seconds to start. Each step goes on from the one before.
#[tokio::test]
async fn backups_in_s3() {
    let s3 = &Seaweed::start("backups");
    let barrow = &s3.client();
    uploads_only_what_is_new_and_restores(barrow, s3);
    a_reader_of_the_replaced_backup_is_right_or_told(barrow, s3).await;
    files_of_one_name_are_not_confused(barrow, s3);
    a_failure_leaves_the_earlier_backup(barrow, s3);
    one_that_is_stopped_at_any_time_is_whole_or_absent(barrow, s3);
    of_backups_at_once_one_stays_whole(barrow);
    clients_name_only_urls_under_the_prefix(barrow).await;
    errors_are_clear_and_hold_no_credentials(barrow);
    workers_read_it(barrow).await;
}
