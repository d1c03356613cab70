//! `COPY`, on files as people save them.

use barrow_sql::{Response, Result};

use crate::harness::{Harness, Setup};

const ROWS: [&str; 3] = ["1 2024-01-31 plain", "2 2024-02-01 two\nlines, \"quoted\"", "3 NULL é"];

fn table(setup: &Setup) -> Harness {
    let mut db = setup.open();
    db.run("CREATE TABLE t (id int PRIMARY KEY, born_on date, name text)");
    db
}

fn copy(
    db: &mut Harness,
    options: &str,
    pieces: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<Response> {
    let prepared = db.session.prepare(&format!("COPY t FROM STDIN {options}"))?;
    let mut copy = db.session.start_copy(&prepared)?;
    pieces.into_iter().try_for_each(|piece| copy.write(piece.as_ref()))?;
    db.session.finish_copy(copy)
}

#[test]
fn ordinary_files_load_the_same_rows_however_they_are_cut() {
    let files = [
        ("CSV", "1,2024-01-31,plain\n2,2024-02-01,\"two\nlines, \"\"quoted\"\"\"\n3,,é"),
        (
            "(FORMAT csv, HEADER, NULL 'NA')",
            "\u{feff}id,born_on,name\r\n1,2024/01/31,plain\r\n2,1-Feb-2024,\"two\nlines, \"\"quoted\"\"\"\r\n3,NA,é\r\n",
        ),
        (
            "WITH CSV HEADER",
            "People;;\n\nNAME;Id;Born On\nplain; 1 ;2024-01-31\n;;\n\"two\nlines, \"\"quoted\"\"\";2.0;\"February 1, 2024\"\né;3;\n\n",
        ),
        (
            "CSV HEADER ESCAPE '\\'",
            "a,b,c\r1,2024-01-31,plain,,\r2,2024-02-01,\"two\nlines, \\\"quoted\\\"\"\r3,,é\r",
        ),
        (
            "CSV HEADER",
            "id, born_on, name\n1, 2024-01-31, plain\n2, 2024-02-01, \"two\nlines, \"\"quoted\"\"\"\n3, , é\n",
        ),
        (
            "CSV",
            "\"1\",\"2024-01-31\",\"plain\"\n2,2024-02-01,\"two\nlines, \"\"quoted\"\"\"\n\"3\",\"\",\"é\"",
        ),
        ("", "1\t2024-01-31\tpl\\141in\n2\t2024-02-01\ttwo\\nlines, \"quoted\"\n3\t\\N\té\n\\.\n"),
    ];
    for ((options, file), piece_bytes) in
        files.iter().flat_map(|file| [1, 2, 7, 1000].map(|bytes| (file, bytes)))
    {
        let mut db = table(&Setup::new());
        let response = copy(&mut db, options, file.as_bytes().chunks(piece_bytes))
            .unwrap_or_else(|error| panic!("{file}: {error}"));
        assert_eq!(response.tag(), "COPY 3");
        assert_eq!(response.notices().last().unwrap().message, "NULLs made 1 tombstones");
        assert_eq!(db.query("SELECT * FROM t"), ROWS, "{file}");
    }
}

#[test]
fn a_list_of_columns_picks_them_from_a_wider_file() {
    let mut db = table(&Setup::new());
    let prepared = db.session.prepare("COPY t (id, name) FROM STDIN CSV HEADER").unwrap();
    let mut copy = db.session.start_copy(&prepared).unwrap();
    copy.write(b",Name,born_on,id,remarks\n0,ann,never,7,x\n").unwrap();
    db.session.finish_copy(copy).unwrap();
    db.expect("SELECT * FROM t", &["7 NULL ann"]);
}

#[test]
fn a_row_of_empty_text_below_a_header_is_loaded() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k text PRIMARY KEY, v text)");
    assert_eq!(copy(&mut db, "(HEADER)", ["k\tv\n\t\n1\ta\n"]).unwrap().tag(), "COPY 2");
    db.expect("SELECT length(k), length(v) FROM t", &["0 0", "1 1"]);
}

#[test]
fn rows_above_a_line_that_looks_like_a_header_are_not_skipped() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k text PRIMARY KEY, v text)");
    assert_eq!(copy(&mut db, "CSV HEADER", ["id,name\n1,a\nk,v\n3,c\n"]).unwrap().tag(), "COPY 3");
}

#[test]
fn a_bad_file_names_the_line_and_the_cause_and_loads_nothing() {
    let files: [(&[u8], &str); 7] = [
        (
            b"1,,\"a\nb\"\n2,01/02/2024,b\n",
            "COPY, line 4: column \"born_on\": invalid input for type date: \"01/02/2024\"",
        ),
        (b"1,,a\n1.000,,b\n", "COPY, line 3: column \"id\": invalid input for type int: \"1.000\""),
        (b"1,,a\n2,\n", "COPY, line 3: expected 3 fields, found 2"),
        (b"1,,a\n2,,b,c\n", "COPY, line 3: expected 3 fields, found 4"),
        (b"1,,a\n,,b\n", "COPY, line 3: key column \"id\" needs a value"),
        (b"1,,a\n2,,\"b\n3,,c\n", "COPY, line 3: a quoted field is never closed"),
        (b"1,,a\n2,,\xe9\n", "COPY, line 3: the text is not UTF-8"),
    ];
    let mut db = table(&Setup::new());
    for (file, message) in files {
        assert_eq!(
            copy(&mut db, "CSV HEADER", [b"id,born_on,name\n", file]).err().unwrap().message,
            message
        );
    }
    for (options, file) in
        [("CSV HEADER", "\n1,,a\n2,,b\n"), ("(FORMAT csv, HEADER MATCH)", "x,y,z\n1,,a\n")]
    {
        assert!(
            copy(&mut db, options, [file])
                .err()
                .unwrap()
                .message
                .ends_with("expected a header that names the columns")
        );
    }
    let error = copy(&mut db, "CSV HEADER", ["name,birthday,id\n1,,2\n"]).err().unwrap();
    assert_eq!(
        error.message,
        "COPY, line 1: the header names \"birthday\", which is not among the columns to load"
    );
    let error = copy(&mut db, "CSV HEADER", ["id,born_on,name,age\n1,,a,3\n"]).err().unwrap();
    assert!(error.message.contains("the header names \"age\""));
    db.expect("SELECT count(*) FROM t", &["0"]);
}

#[test]
fn a_load_larger_than_its_memory_keeps_the_last_row_of_each_key() {
    let mut setup = Setup::new();
    setup.config.set("memory_limit", "16MiB").unwrap();
    let mut db = table(&setup);
    let file = (0..120_000).map(|line| format!("{},,row {line}\n", line * 7919 % 110_000));
    let response = copy(&mut db, "CSV", file).unwrap();
    assert!(response.notices()[0].message.starts_with("10000 rows repeat"));
    db.expect("SELECT name FROM t WHERE id IN (0, 7919)", &["row 110000", "row 110001"]);

    // Its 110,000 NULLs warn, and abort only once somebody has set the threshold.
    for sql in ["SELECT * FROM t", "SELECT count(born_on) FROM t"] {
        db.run("RESET ALL");
        let mut response = db.session.execute(sql, &[]).unwrap();
        assert!(response.all(|batch| batch.is_ok()));
        assert_eq!(
            response.notices()[0].message,
            "Read 110000 live rows and 110000 tombstones in public.t (see tombstone_warn_threshold)"
        );
        db.run("SET tombstone_failure_threshold = 100000");
        assert_eq!(db.session.execute_batch(sql).unwrap_err().code, "54000");
    }
    db.run("RESET ALL; DELETE FROM t WHERE id + 0 < 100000; SELECT * FROM t; DELETE FROM t WHERE id = 100000");
    assert_eq!(db.session.execute_batch("SELECT * FROM t").unwrap_err().code, "54000");
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    let (mut db, directory) = (Harness::new(), tempfile::tempdir().unwrap());
    let columns = "(k int PRIMARY KEY, v text, b blob, d decimal, at timestamp, s set<text>, m map<text, int>, f real, i inet)";
    db.run(&format!("CREATE TABLE a {columns}; CREATE TABLE b {columns}"));
    db.run("INSERT INTO a VALUES (0, 'x', 0x00ff5c, 1.25, '2024-01-31 10:00:00.000001', {'a,b', 'c\"\\'}, {'k': 1}, 0.1, '::1')");
    for (key, text) in
        (1..).zip(["", " ", "NA", "\\N", "\\.", "a\tb\r\nc\\", "\"q\",;|'", "é\u{8}"])
    {
        db.session
            .execute("INSERT INTO a (k, v) VALUES ($1, $2)", &[key.into(), text.into()])
            .unwrap();
    }
    let rows = db.session.execute("SELECT * FROM a", &[]).unwrap().rows().unwrap();
    let file = directory.path().join("rows").display().to_string();
    for options in [
        "",
        "(HEADER, DELIMITER '|', NULL 'NA')",
        "CSV",
        "CSV HEADER NULL 'NA' DELIMITER ';' QUOTE '''' ESCAPE '\\'",
        "BINARY",
    ] {
        assert_eq!(
            db.session.execute(&format!("COPY a TO '{file}' {options}"), &[]).unwrap().tag(),
            "COPY 9"
        );
        db.run(&format!("TRUNCATE b; COPY b FROM '{file}' {options}"));
        assert_eq!(
            db.session.execute("SELECT * FROM b", &[]).unwrap().rows().unwrap(),
            rows,
            "{options}"
        );
    }

    // A binary file that is cut anywhere loads nothing.
    let whole = std::fs::read(&file).unwrap();
    db.run("TRUNCATE b");
    for length in 0..whole.len() {
        std::fs::write(&file, &whole[..length]).unwrap();
        assert_eq!(
            db.session.execute_batch(&format!("COPY b FROM '{file}' BINARY")).unwrap_err().code,
            "22P04"
        );
    }
    db.expect("SELECT count(*) FROM b", &["0"]);
}

#[test]
fn keys_of_blank_text_and_partitions_of_statics_alone_are_read_back() {
    let (mut db, directory) = (Harness::new(), tempfile::tempdir().unwrap());
    let file = directory.path().join("rows").display().to_string();
    db.run("CREATE TABLE a (k text PRIMARY KEY); INSERT INTO a VALUES (''), (' '), ('k')");
    db.run("CREATE TABLE b (k int, c int, s int STATIC, v int, PRIMARY KEY (k, c))");
    db.run("INSERT INTO b (k, s) VALUES (1, 1); INSERT INTO b VALUES (2, 2, 2, 2)");
    for (table, options) in ["a", "b"]
        .into_iter()
        .flat_map(|table| ["", "CSV HEADER", "BINARY"].map(|options| (table, options)))
    {
        let rows = db.query(&format!("SELECT * FROM {table}"));
        db.run(&format!("COPY {table} TO '{file}' {options}; TRUNCATE {table}; COPY {table} FROM '{file}' {options}"));
        assert_eq!(db.query(&format!("SELECT * FROM {table}")), rows, "{options}");
    }
}

#[test]
fn a_named_encoding_is_decoded() {
    let utf16: Vec<u8> = "\u{feff}1,,é€\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (encoding, file) in [("WIN1252", &b"1,,\xe9\x80"[..]), ("UTF-16", &utf16)] {
        let mut db = table(&Setup::new());
        copy(&mut db, &format!("(FORMAT csv, ENCODING '{encoding}')"), file.chunks(1)).unwrap();
        db.expect("SELECT name FROM t", &["é€"]);
    }
}

#[test]
fn an_export_aborts_only_at_a_threshold_that_was_set_and_then_leaves_the_file_alone() {
    let (mut db, directory) = (table(&Setup::new()), tempfile::tempdir().unwrap());
    db.run("INSERT INTO t (id) SELECT * FROM generate_series(0, 100001); DELETE FROM t WHERE id + 0 > 0");
    let file = directory.path().join("rows");
    db.run(&format!("COPY t (name, id) TO '{}' CSV HEADER", file.display()));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "name,id\n,0\n");
    let export = format!("COPY t (id) TO '{}'", file.display());
    assert_eq!(db.session.execute(&export, &[]).unwrap().notices()[0].code, "01000");
    db.run("INSERT INTO t (id) VALUES (-1); SET tombstone_failure_threshold = 100000");
    assert_eq!(db.session.execute_batch(&export).unwrap_err().code, "54000");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "0\n");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_query_that_is_copied_out_can_select_json() {
    let mut db = table(&Setup::new());
    db.run("INSERT INTO t (id, name) VALUES (1, 'plain')");
    let rows = db.query("COPY (SELECT JSON id, name FROM t) TO STDOUT");
    assert_eq!(rows, db.query("SELECT JSON id, name FROM t"));
    assert!(rows[0].contains("\"name\""));
}
