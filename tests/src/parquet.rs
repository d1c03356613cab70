//! `COPY` to and from Parquet.

use std::sync::Arc;

use barrow_sql::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use barrow_sql::{Response, Result, Value, code};
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{FixedLenByteArrayType, Int32Type, Int96, Int96Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::printer::print_schema;

use crate::harness::Harness;

/// Each type with some of its values.
const TYPES: [(&str, &[&str]); 27] = [
    ("boolean", &["true", "false"]),
    ("tinyint", &["-128"]),
    ("smallint", &["32767"]),
    ("int", &["-2147483648"]),
    ("bigint", &["9223372036854775807"]),
    ("real", &["'NaN'", "'-0'", "1e-45"]),
    ("double", &["'NaN'", "'-Infinity'", "5e-324"]),
    ("text", &["''", "'é\n'"]),
    ("ascii", &["'a'"]),
    ("blob", &["0x", "0x00112233445566778899aabbccddeeff"]),
    ("timestamp", &["'0001-01-01'", "'9999-12-31 23:59:59.999999'"]),
    ("date", &["'0001-01-01'"]),
    ("time", &["'23:59:59.999999999'"]),
    ("uuid", &["ffffffff-0000-4000-8000-000000000001"]),
    ("timeuuid", &["ffffffff-0000-1000-8000-000000000001"]),
    ("inet", &["'10.0.0.1'", "'2001:db8::1'"]),
    ("duration", &["'-1y2d3ns'", "'1 month -1 day'", "'0s'"]),
    ("varint", &["'-79228162514264337593543950335'"]),
    ("decimal", &["'79228162514264337593543950335'", "'-0.0000000000000000000000000001'"]),
    ("numeric(9, 2)", &["1234567.80"]),
    ("list<text>", &["['b', '', 'b']"]),
    (
        "set<uuid>",
        &["{ffffffff-0000-1000-8000-000000000001, 00000000-0000-4000-8000-000000000001}"],
    ),
    ("frozen<list<int>>", &["[]", "[1]"]),
    ("map<inet, frozen<list<duration>>>", &["{'::1': ['1mo1ns'], '10.0.0.1': []}"]),
    ("frozen<map<decimal, frozen<set<date>>>>", &["{}", "{1.5: {'2024-01-31'}}"]),
    ("tuple<int, tuple<text, inet>>", &["(NULL, ('', NULL))", "(NULL, NULL)"]),
    (
        "place",
        &["{name: 'a', spans: ['1d'], id: ffffffff-0000-4000-8000-000000000001}", "{spans: []}"],
    ),
];

fn export(db: &mut Harness, source: &str) -> Result<Vec<u8>> {
    let prepared = db.session.prepare(&format!("COPY {source} TO STDOUT (FORMAT parquet)"))?;
    let (mut rows, mut file) = (db.session.run(&prepared, &[])?, Vec::new());
    prepared.copy_out().unwrap().write_all(&mut rows, |bytes| {
        file.extend_from_slice(bytes);
        Result::<_>::Ok(())
    })?;
    Ok(file)
}

fn import(db: &mut Harness, target: &str, file: &[u8]) -> Result<Response> {
    let prepared = db.session.prepare(&format!("COPY {target} FROM STDIN (FORMAT parquet)"))?;
    let mut copy = db.session.start_copy(&prepared)?;
    file.chunks(1000).try_for_each(|piece| copy.write(piece))?;
    db.session.finish_copy(copy)
}

#[test]
fn every_type_survives_the_round_trip() {
    let mut db = Harness::new();
    db.run("CREATE TYPE place (name text, spans frozen<list<duration>>, id uuid)");
    for (column_type, values) in TYPES {
        for table in ["t", "copied"] {
            db.run(&format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (k int PRIMARY KEY, v {column_type})"));
        }
        for (key, value) in values.iter().chain(&["NULL"]).enumerate() {
            db.run(&format!("INSERT INTO t (k, v) VALUES ({key}, {value})"));
        }
        let stored = |db: &mut Harness, table| {
            format!("{:?}", db.session.scan(table, None, None).unwrap().rows())
        };
        for source in ["t", "(SELECT v, k + 0 AS k FROM t)"] {
            let file =
                export(&mut db, source).unwrap_or_else(|error| panic!("{column_type}: {error}"));
            db.run("TRUNCATE copied");
            import(&mut db, "copied", &file)
                .unwrap_or_else(|error| panic!("{column_type}: {error}"));
            assert_eq!(stored(&mut db, "copied"), stored(&mut db, "t"), "{column_type}");
        }
    }
}

#[test]
fn counters_and_statics_survive_a_file_with_the_extension() {
    let (mut db, directory) = (Harness::new(), tempfile::tempdir().unwrap());
    let file = directory.path().join("t.Parquet").display().to_string();
    for (columns, writes, rows) in [
        ("k int PRIMARY KEY, n counter", "UPDATE t SET n = n - 5 WHERE k = 1", &["1 -5"][..]),
        (
            "k int, c int, s int STATIC, PRIMARY KEY (k, c)",
            "INSERT INTO t (k, s) VALUES (1, 1); INSERT INTO t VALUES (2, 2, 2)",
            &["1 NULL 1", "2 2 2"],
        ),
        ("k int PRIMARY KEY", "", &[]),
    ] {
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns}); {writes}"));
        let exported = db.session.execute(&format!("COPY t TO '{file}'"), &[]).unwrap();
        assert_eq!(exported.row_count(), Some(rows.len() as u64));
        assert!(std::fs::read(&file).unwrap().ends_with(b"PAR1"));
        db.run(&format!("TRUNCATE t; COPY t FROM '{file}'"));
        db.expect("SELECT * FROM t", rows);
    }
}

#[test]
fn a_file_has_the_types_that_the_format_prescribes() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k uuid PRIMARY KEY, a inet, l list<text>, m map<int, timestamp>)");
    let file = SerializedFileReader::new(Bytes::from(export(&mut db, "t").unwrap())).unwrap();
    let mut schema = Vec::new();
    print_schema(&mut schema, file.metadata().file_metadata().schema());
    let schema = String::from_utf8(schema).unwrap();
    for part in [
        "k (UUID)",
        "a (STRING)",
        "element (STRING)",
        "group key_value",
        "value (TIMESTAMP(MICROS,true))",
    ] {
        assert!(schema.contains(part), "{schema}");
    }
    let twice = export(&mut db, "(SELECT k, a AS k FROM t)").unwrap_err();
    assert_eq!(twice.code, code::DUPLICATE_COLUMN);
}

/// As DuckDB writes an interval, and Spark a timestamp.
fn twelve_byte_types(nanos_of_day: u32) -> Vec<u8> {
    let schema = "message m { required int32 k; required fixed_len_byte_array(12) span (INTERVAL); required int96 at; }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    macro_rules! write_column {
        ($physical:ty, $value:expr) => {
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<$physical>().write_batch(&[$value], None, None).unwrap();
            column.close().unwrap();
        };
    }
    write_column!(Int32Type, 1);
    write_column!(FixedLenByteArrayType, [14u32, 2, 500].map(u32::to_le_bytes).concat().into());
    write_column!(Int96Type, Int96::from(vec![nanos_of_day, 0, 5_373_484]));
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn intervals_keep_their_months_and_old_style_timestamps_their_years() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, at timestamp, span duration)");
    import(&mut db, "t", &twelve_byte_types(1000)).unwrap();
    db.expect(
        "SELECT * FROM t",
        &["1 9999-12-31 00:00:00.000001+00 1 year 2 mons 2 days 00:00:00.5"],
    );
    let error = import(&mut db, "t", &twelve_byte_types(1)).err().unwrap();
    assert!(error.message.starts_with("COPY: row 1: column \"at\""), "{error}");

    // A list of columns picks from the file.
    db.run("TRUNCATE t; CREATE TABLE u (k int PRIMARY KEY, v int)");
    import(&mut db, "t (span, k)", &twelve_byte_types(1)).unwrap();
    db.expect("SELECT k, at FROM t WHERE span IS NOT NULL", &["1 NULL"]);
    for target in ["u", "u (k, v)"] {
        assert_eq!(
            import(&mut db, target, &twelve_byte_types(0)).err().unwrap().code,
            code::UNKNOWN_COLUMN
        );
    }
}

#[test]
fn damage_gives_an_error_and_never_other_rows() {
    let mut db = Harness::new();
    db.run(
        "CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'one'), (2, NULL)",
    );
    let (file, rows) = (export(&mut db, "t").unwrap(), db.query("SELECT * FROM t"));
    db.run("TRUNCATE t");
    for position in 0..file.len() {
        assert_eq!(
            import(&mut db, "t", &file[..position]).err().unwrap().code,
            code::BAD_COPY_FORMAT
        );
        for bit in [0, 7] {
            let mut changed = file.clone();
            changed[position] ^= 1 << bit;
            // Much of a footer describes the pages, and does not change what they hold.
            let is_loaded = import(&mut db, "t", &changed).is_ok();
            assert_eq!(
                db.query("SELECT * FROM t"),
                if is_loaded { &rows[..] } else { &[] },
                "byte {position}"
            );
            db.run("TRUNCATE t");
        }
    }
}

#[test]
fn a_schema_too_deep_to_read_and_a_forgotten_format_are_named() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY)");
    // Version 1, and a list of 2^21 groups that each have one child.
    let mut footer = vec![0x15, 2, 0x19, 0xfc, 0x80, 0x80, 0x80, 1];
    footer.extend([0x35, 2, 0x18, 1, b'g', 0x15, 2, 0].repeat(1 << 21));
    let file = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert_eq!(import(&mut db, "t", &file).err().unwrap().code, code::LIMIT_EXCEEDED);

    let batch =
        RecordBatch::try_from_iter([("k", Arc::new(Int32Array::from(vec![1])) as ArrayRef)])
            .unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let prepared = db.session.prepare("COPY t FROM STDIN").unwrap();
    let error =
        db.session.start_copy(&prepared).unwrap().write(&writer.into_inner().unwrap()).unwrap_err();
    assert_eq!(error.hint.as_deref(), Some("Add (FORMAT parquet)."));
    let error = db.session.prepare("COPY t TO STDOUT (FORMAT parquet, HEADER)").err().unwrap();
    assert_eq!(error.message, "a Parquet COPY takes no header option");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_streams_over_the_wire() {
    let mut db = Harness::new();
    db.run(
        "CREATE TABLE t (k int PRIMARY KEY, v text); CREATE TABLE copied (k int PRIMARY KEY, v text);
         INSERT INTO t SELECT value, (value * 7919)::text FROM generate_series(1, 20000)",
    );
    let address = format!("host=127.0.0.1 port={} user=u", db.serve().await);
    let (client, connection) =
        tokio_postgres::connect(&address, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let pieces = client.copy_out("COPY t TO STDOUT (FORMAT parquet)").await.unwrap();
    let pieces: Vec<Bytes> = pieces.try_collect().await.unwrap();
    assert!(pieces.len() > 2);
    let mut sink =
        Box::pin(client.copy_in("COPY copied FROM STDIN (FORMAT parquet)").await.unwrap());
    for piece in pieces {
        sink.send(piece).await.unwrap();
    }
    assert_eq!(sink.as_mut().finish().await.unwrap(), 20_000);
    let mut same =
        db.session.execute("SELECT count(*) FROM t JOIN copied USING (k, v)", &[]).unwrap();
    assert_eq!(same.rows().unwrap(), [[Value::Int(20_000)]]);
}

#[test]
fn decimals_take_38_digits_if_those_hold_them() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v decimal, l list<decimal>)");
    db.run("INSERT INTO t (k, v) SELECT value, 19.99 FROM generate_series(1, 20000)");
    for (last, stored) in [
        ("NULL", "DECIMAL(38,18)"),
        ("'-0.00000000000000000001'", "DECIMAL(38,20)"),
        ("'-9999999999999999999999999999'", "DECIMAL(38,10)"),
    ] {
        db.run(&format!("INSERT INTO t VALUES (20001, {last}, [1.5])"));
        let (file, before) = (export(&mut db, "t").unwrap(), db.query("SELECT * FROM t"));
        let (reader, mut schema) = (SerializedFileReader::new(Bytes::from(file.clone())), vec![]);
        print_schema(&mut schema, reader.unwrap().metadata().file_metadata().schema());
        let schema = String::from_utf8(schema).unwrap();
        assert!(schema.contains(&format!("v ({stored})")), "{schema}");
        assert!(schema.contains("element (DECIMAL(38,18))"), "{schema}");
        db.run("TRUNCATE t");
        import(&mut db, "t", &file).unwrap();
        assert_eq!(db.query("SELECT * FROM t"), before);
    }
}
