//! Appending Arrow batches.

use std::sync::Arc;

use barrow_sql::arrow::array::*;
use barrow_sql::arrow::buffer::OffsetBuffer;
use barrow_sql::arrow::compute::cast;
use barrow_sql::arrow::datatypes::{
    DataType, Field, Int8Type, Int32Type, Int64Type, IntervalDayTime, i256,
};
use barrow_sql::arrow::error::ArrowError;
use barrow_sql::{Kind, Response, Result, Value, code};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{DATA, Harness, Setup, seeds};

fn array(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    array(Int64Array::from_iter_values(values))
}

fn texts(values: &[&str]) -> ArrayRef {
    array(StringArray::from(values.to_vec()))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn append(db: &mut Harness, batches: &[RecordBatch]) -> Result<Response> {
    let reader = RecordBatchIterator::new(batches.iter().cloned().map(Ok), batches[0].schema());
    db.session.append("t", reader)
}

/// So little memory that a few thousand rows spill to more runs than are merged at once.
fn cramped() -> Setup {
    let mut setup = Setup::new();
    (setup.config.engine.memory_limit_bytes, setup.config.engine.block_rows) = (400 << 10, 100);
    setup
}

/// Keys of several kinds, since the sort treats short, long and much alike ones differently.
fn random_rows(random: &mut StdRng, rows: usize) -> RecordBatch {
    let (spread, is_sorted) =
        ([3, 200, 1 << 40][random.random_range(0..3)], random.random_bool(0.3));
    let (stem, nulls) =
        ("x".repeat([0, 5, 70][random.random_range(0..3)]), random.random_range(0.0..0.4));
    let names: Vec<_> = (0..5).map(|_| format!("{stem}{:x}", random.random::<u64>())).collect();
    let mut keys: Vec<_> = (0..rows)
        .map(|_| (&names[random.random_range(0..5)], random.random_range(-spread..spread)))
        .collect();
    if is_sorted {
        keys.sort_by_key(|(name, number)| (*name, -number));
        keys.dedup();
    }
    let mut maybe = |max: i64| -> Vec<_> {
        keys.iter()
            .map(|_| (!random.random_bool(nulls)).then(|| random.random_range(0..max)))
            .collect()
    };
    let text = |length: Option<i64>| length.map(|length| "é".repeat(length as usize));
    batch([
        ("c", ints(keys.iter().map(|key| key.1))),
        ("p", array(StringArray::from_iter_values(keys.iter().map(|key| key.0)))),
        ("n", array(Int64Array::from(maybe(1000)))),
        ("s", array(StringViewArray::from_iter(maybe(30).into_iter().map(text)))),
        (
            "d",
            array(Float64Array::from_iter(
                maybe(99).into_iter().map(|n| n.map(|n| n as f64 / 4.0)),
            )),
        ),
    ])
}

fn copy_as_text(db: &mut Harness, rows: &RecordBatch) -> Response {
    let prepared = db.session.prepare("COPY t (c, p, n, s, d) FROM STDIN").unwrap();
    let mut copy = db.session.start_copy(&prepared).unwrap();
    for row in 0..rows.num_rows() {
        let fields = rows.columns().iter().map(|column| match Value::from_array(column, row) {
            Value::Null => "\\N".into(),
            value => value.to_string(),
        });
        copy.write((fields.collect::<Vec<_>>().join("\t") + "\n").as_bytes()).unwrap();
    }
    db.session.finish_copy(copy).unwrap()
}

#[test]
fn it_stores_and_reports_what_copy_does() {
    for seed in seeds(24) {
        let mut random = StdRng::seed_from_u64(seed);
        let (count, batch_rows) =
            ([20, 1500][random.random_range(0..2)], random.random_range(1..400));
        let loads = [(); 2].map(|()| random_rows(&mut random, count));
        let (ttl, skips, is_cramped) = (seed % 2 * 50, seed % 3 == 0, random.random_bool(0.7));
        let is_static = if seed % 8 == 7 { "STATIC" } else { "" };
        let outcomes = [true, false].map(|appends| {
            let mut setup = cramped();
            if !is_cramped {
                let engine = &mut setup.config.engine;
                (engine.memory_limit_bytes, engine.memtable_bytes) = (1 << 30, 1 << 20);
            }
            let mut db = setup.open();
            db.run(&format!(
                "CREATE TABLE t (p text, c bigint, absent text, n int {is_static}, s text, d decimal, kept int DEFAULT 7,
                 PRIMARY KEY (p, c)) WITH CLUSTERING ORDER BY (c DESC) AND default_time_to_live = {ttl}"
            ));
            db.session.set("null_writes", if skips { "skip" } else { "tombstone" }).unwrap();
            let mut said = Vec::new();
            for rows in &loads {
                let starts = (0..rows.num_rows()).step_by(batch_rows);
                let batches: Vec<_> =
                    starts.map(|start| rows.slice(start, batch_rows.min(rows.num_rows() - start))).collect();
                let done = if appends { append(&mut db, &batches).unwrap() } else { copy_as_text(&mut db, rows) };
                said.push((done.tag(), done.notices().to_vec(), done.tombstones_written()));
                db.advance(1);
            }
            let (mut db, mut dump) = (db.reopen(), Vec::new());
            db.database.dump("t", true, &mut dump).unwrap();
            let mut read = db.session.scan("t", None, Some("n > 500")).unwrap();
            let read = (read.rows().unwrap(), read.tombstones_read());
            let mut config = setup.config.clone();
            config.engine.fs = Arc::new(setup.fs.clone());
            barrow_sql::Database::verify(DATA, &config).unwrap();
            (said, String::from_utf8(dump).unwrap(), read)
        });
        assert!(outcomes[0].1.len() > 100);
        assert_eq!(outcomes[0].0, outcomes[1].0, "seed {seed}");
        assert!(outcomes[0] == outcomes[1], "seed {seed}");
    }
}

#[test]
fn a_sort_on_several_threads_keeps_the_last_row_of_each_key() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (p uuid, c int, v int, PRIMARY KEY (p, c))");
    let (rows, mut random) = (0..60_000, StdRng::seed_from_u64(1));
    let uuids: [[u8; 16]; 7] = random.random();
    let partitions =
        FixedSizeBinaryArray::try_from_iter(rows.clone().map(|n| uuids[n as usize % 7]));
    let columns = [
        ("p", array(partitions.unwrap())),
        ("c", ints(rows.clone().map(|n| n * 7919 % 5000))),
        ("v", ints(rows)),
    ];
    let done = append(&mut db, &[batch(columns)]).unwrap();
    assert!(done.notices()[0].message.starts_with("25000 rows repeat"));
    db.expect("SELECT count(*), min(v) FROM t", &["35000 25000"]);
}

#[test]
fn large_values_make_short_blocks() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v blob)");
    let blobs = BinaryArray::from_iter((0..40u8).map(|n| (n != 7).then(|| vec![n; 100_000])));
    append(&mut db, &[batch([("k", ints((0..40).rev())), ("v", array(blobs.clone()))])]).unwrap();
    let batches: Vec<_> =
        db.session.scan("t", Some(&["v"]), None).unwrap().map(Result::unwrap).collect();
    assert!(batches.len() >= 10);
    let read = batches.iter().flat_map(|batch| batch.column(0).as_binary_view().iter());
    assert!(read.eq(blobs.iter().rev()));
}

fn one_struct<const N: usize>(fields: [(&str, ArrayRef); N]) -> ArrayRef {
    array(StructArray::from(batch(fields)))
}

fn one_list(items: ArrayRef) -> ArrayRef {
    let field = Field::new_list_field(items.data_type().clone(), true);
    array(LargeListArray::new(field.into(), OffsetBuffer::from_lengths([items.len()]), items, None))
}

fn null_in_dictionary(of: DataType) -> ArrayRef {
    array(DictionaryArray::new(Int8Array::from(vec![0]), new_null_array(&of, 1)))
}

fn decimal(mantissa: i128, scale: i8) -> ArrayRef {
    array(Decimal128Array::from(vec![mantissa]).with_precision_and_scale(38, scale).unwrap())
}

/// Loads one value by columns, and by rows, which a static column forces.
fn load_one(column_type: &str, value: &ArrayRef) -> Result<String> {
    let [by_columns, by_rows] = ["", "STATIC"].map(|is_static| {
        let mut db = Harness::new();
        db.run("CREATE TYPE point (x int, y int)");
        db.run(&format!(
            "CREATE TABLE t (k int, c int, s int {is_static}, v {column_type}, PRIMARY KEY (k, c))"
        ));
        let rows =
            batch([("k", ints([1])), ("c", ints([1])), ("s", ints([1])), ("v", value.clone())]);
        let outcome = append(&mut db, &[rows]);
        let mut stored = db.query("SELECT v FROM t");
        assert_eq!(stored.len(), usize::from(outcome.is_ok()));
        outcome.map(|_| stored.remove(0))
    });
    assert_eq!(by_columns, by_rows);
    by_rows
}

#[test]
fn it_takes_the_types_that_other_tools_make() {
    const UUID: &str = "01010101-0101-0101-0101-010101010101";
    let as_type = |source: ArrayRef, data_type| cast(&source, &data_type).unwrap();
    let entries = one_struct([("key", texts(&["b", "a"])), ("value", ints([2, 1]))]);
    let runs = RunArray::<Int32Type>::try_new(&vec![1].into(), &texts(&["run"])).unwrap();
    let wide = Decimal256Array::from(vec![i256::from_i128(15) * i256::from_i128(10i128.pow(37))]);
    let cases = [
        ("text", as_type(texts(&["é"]), DataType::LargeUtf8), "é"),
        ("text", as_type(texts(&["é"]), DataType::Binary), "é"),
        ("text", array(DictionaryArray::<Int8Type>::from_iter(["a", "b"]).slice(1, 1)), "b"),
        ("text", array(runs), "run"),
        ("text", null_in_dictionary(DataType::Utf8), "NULL"),
        ("text", null_in_dictionary(DataType::LargeUtf8), "NULL"),
        ("int", null_in_dictionary(DataType::Int64), "NULL"),
        ("text", array(NullArray::new(1)), "NULL"),
        ("varchar(2)", texts(&["éé"]), "éé"),
        ("boolean", array(BooleanArray::from(vec![false, true]).slice(1, 1)), "t"),
        ("tinyint", array(UInt64Array::from(vec![127])), "127"),
        ("int", array(Float64Array::from(vec![-3.0])), "-3"),
        ("int", decimal(500, 2), "5"),
        ("bigint", array(Int8Array::from(vec![0, -1]).slice(1, 1)), "-1"),
        ("varint", array(UInt64Array::from(vec![u64::MAX])), "18446744073709551615"),
        ("varint", decimal(12, -3), "12000"),
        ("double", ints([1 << 53]), "9.007199254740992e+15"),
        ("double", decimal(1, 1), "0.1"),
        ("real", array(Float64Array::from(vec![0.1])), "0.1"),
        ("real", array(Float64Array::from(vec![f64::NAN])), "NaN"),
        ("decimal", decimal(10i128.pow(37), 18), "10000000000000000000"),
        ("decimal", array(wide.with_precision_and_scale(76, 38).unwrap()), "1.5"),
        ("numeric(5, 2)", decimal(1500, 3), "1.50"),
        (
            "timestamp",
            array(TimestampSecondArray::from(vec![60]).with_timezone("Asia/Tokyo")),
            "1970-01-01 00:01:00+00",
        ),
        (
            "timestamp",
            array(TimestampNanosecondArray::from(vec![-1000])),
            "1969-12-31 23:59:59.999999+00",
        ),
        ("timestamp", array(Date32Array::from(vec![1])), "1970-01-02 00:00:00+00"),
        ("date", array(TimestampMillisecondArray::from(vec![86_400_000])), "1970-01-02"),
        ("date", array(Date64Array::from(vec![86_400_000])), "1970-01-02"),
        ("time", array(Time32SecondArray::from(vec![61])), "00:01:01"),
        ("duration", array(DurationSecondArray::from(vec![90_000])), "1 day 01:00:00"),
        (
            "duration",
            array(IntervalDayTimeArray::from(vec![IntervalDayTime::new(2, 500)])),
            "2 days 00:00:00.5",
        ),
        ("uuid", array(FixedSizeBinaryArray::try_from_iter([[1; 16]].iter()).unwrap()), UUID),
        ("uuid", array(BinaryViewArray::from_iter_values([[1; 16]])), UUID),
        ("uuid", texts(&[UUID]), UUID),
        (
            "blob",
            array(FixedSizeBinaryArray::try_from_iter([[1; 16]].iter()).unwrap()),
            &format!("\\x{}", "01".repeat(16)),
        ),
        ("inet", texts(&["::1"]), "::1"),
        ("set<int>", one_list(ints([2, 1, 2])), "{1,2}"),
        ("frozen<list<inet>>", one_list(texts(&["10.0.0.1"])), "{10.0.0.1}"),
        ("frozen<list<int>>", one_list(array(NullArray::new(0))), "{}"),
        ("map<text, int>", one_list(entries), r#"{"a": 1, "b": 2}"#),
        (
            "map<text, int>",
            one_struct([("a", ints([1])), ("b", array(NullArray::new(1)))]),
            r#"{"a": 1}"#,
        ),
        ("frozen<point>", one_struct([("y", ints([2]))]), r#"{"x": null, "y": 2}"#),
        ("tuple<int, text>", one_struct([("f0", ints([1])), ("f1", texts(&["a"]))]), r#"[1, "a"]"#),
    ];
    let wrong = cases.iter().map(|(column_type, value, text)| (load_one(column_type, value), text));
    assert_eq!(Vec::from_iter(wrong.filter(|(loaded, text)| loaded.as_deref() != Ok(text))), []);
}

#[test]
fn a_value_that_would_change_is_refused() {
    let nulls = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([None])]);
    // SAFETY: it is not, which is what a caller in another language can do. Nothing reads it as text.
    let not_utf8 =
        unsafe { StringArray::new_unchecked(OffsetBuffer::from_lengths([1]), [0xff].into(), None) };
    let cases = [
        ("int", ints([1 << 31]), "out of range"),
        ("bigint", array(UInt64Array::from(vec![u64::MAX])), "out of range"),
        ("int", array(Float64Array::from(vec![1.5])), "not a value of type int"),
        ("int", array(Float64Array::from(vec![f64::NAN])), "out of range"),
        ("double", ints([(1 << 53) + 1]), "more digits"),
        ("double", decimal(10i128.pow(20) + 1, 20), "more digits"),
        ("real", array(Float64Array::from(vec![0.123_456_789_012])), "more digits"),
        ("real", array(Float64Array::from(vec![1e300])), "out of range"),
        ("numeric(5, 2)", decimal(1501, 3), "more digits"),
        ("decimal", decimal(10i128.pow(37) + 1, 18), "more digits"),
        ("timestamp", array(TimestampNanosecondArray::from(vec![1001])), "more digits"),
        ("timestamp", array(TimestampSecondArray::from(vec![i64::MAX])), "out of range"),
        ("timestamp", array(TimestampMicrosecondArray::from(vec![i64::MAX])), "out of range"),
        ("timestamp", ints([1_700_000_000]), "Int64 does not convert"),
        ("date", array(Date32Array::from(vec![i32::MAX])), "out of range"),
        ("date", array(Date64Array::from(vec![1])), "not a value of type date"),
        ("time", array(Time32SecondArray::from(vec![86_400])), "out of range"),
        (
            "timeuuid",
            array(FixedSizeBinaryArray::try_from_iter([[1; 16]].iter()).unwrap()),
            "not a value",
        ),
        ("uuid", array(BinaryArray::from_iter_values([[1; 15]])), "does not convert"),
        ("text", ints([1]), "not a value of type text"),
        ("text", array(not_utf8), "not UTF-8"),
        ("ascii", texts(&["é"]), "invalid input"),
        ("varchar(2)", texts(&["abc"]), "too long"),
        ("int NOT NULL", array(NullArray::new(1)), "cannot be NULL"),
        ("list<int>", array(nulls), "cannot hold NULL"),
        (
            "frozen<list<timestamp>>",
            one_list(array(TimestampNanosecondArray::from(vec![1]))),
            "more digits",
        ),
        ("frozen<point>", one_struct([("z", ints([2]))]), "no field \"z\""),
    ];
    for (column_type, value, cause) in cases {
        let message = &load_one(column_type, &value).unwrap_err().message;
        assert!(
            message.starts_with("row 1: column \"v\": ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_late_error_names_its_row_and_keeps_nothing() {
    let mut db = cramped().open();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text)");
    let rows = |keys: Vec<Option<i64>>| {
        RecordBatch::try_from_iter_with_nullable([("K", array(Int64Array::from(keys)), true)])
            .unwrap()
    };
    let good = rows((0..5000).rev().map(Some).collect());
    let error = append(&mut db, &[good.clone(), rows(vec![Some(1), None])]).err().unwrap();
    assert_eq!(error.message, "row 5002: key column \"k\" needs a value");

    let failing = [Ok(good.clone()), Err(ArrowError::CDataInterface("the source failed".into()))];
    let error =
        db.session.append("t", RecordBatchIterator::new(failing, good.schema())).err().unwrap();
    assert!(error.code == code::DATA_EXCEPTION && error.message.contains("the source failed"));

    let interrupt = db.session.interrupt().clone();
    let canceling = [Ok(good.clone())].into_iter().chain(std::iter::from_fn(|| {
        interrupt.cancel();
        None
    }));
    let error = db.session.append("t", RecordBatchIterator::new(canceling, good.schema())).err();
    assert_eq!(error.unwrap().code, code::CANCELED);

    for (other, code) in [
        (vec![batch([("k", ints([1])), ("w", ints([1]))])], code::UNKNOWN_COLUMN),
        (vec![batch([("k", ints([1])), ("K", ints([1]))])], code::DUPLICATE_COLUMN),
        (vec![batch([("v", texts(&["a"]))])], code::NULL_NOT_ALLOWED),
        (vec![good.clone(), batch([("v", ints([1]))])], code::DATA_EXCEPTION),
    ] {
        assert_eq!(append(&mut db, &other).err().unwrap().code, code);
    }
    db.expect("SELECT count(*) FROM t", &["0"]);
    assert_eq!(append(&mut db, &[good.slice(0, 0)]).unwrap().row_count(), Some(0));
}

#[test]
fn it_joins_a_transaction_and_reaches_views() {
    let mut db = cramped().open();
    db.run(
        "CREATE TABLE t (k int PRIMARY KEY, v int);
         CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL AND k IS NOT NULL PRIMARY KEY (v, k);
         INSERT INTO t VALUES (1, 99), (-1, 99)",
    );
    let values = Int64Array::from_iter((0..1000).map(|n| (n > 0).then_some(n % 2)));
    let rows =
        [batch([("k", ints(0..1000)), ("v", array(values)), ("__index_level_0__", ints(0..1000))])];
    for (end, count) in [("ROLLBACK", "2"), ("COMMIT", "1000")] {
        db.run("BEGIN");
        assert_eq!(append(&mut db, &rows).unwrap().tombstones_written()[Kind::Cell], 1);
        db.expect("SELECT k FROM by_v WHERE v = 99", &["-1"]);
        let mut other = db.database.session();
        assert_eq!(other.scan("t", None, None).unwrap().rows().unwrap().len(), 2);
        db.run(end);
        db.expect("SELECT count(*) FROM by_v", &[count]);
    }
}

#[test]
fn every_nan_is_stored_as_the_one_that_sorts_last() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, d double, r real); INSERT INTO t VALUES (0, 1, 1)");
    let (doubles, reals) =
        (Float64Array::from(vec![-f64::NAN]), Float32Array::from(vec![-f32::NAN]));
    let rows = batch([("k", ints([1])), ("d", array(doubles)), ("r", array(reals))]);
    append(&mut db, &[rows]).unwrap();
    let negative = [(-f64::NAN).into(), (-f32::NAN).into()];
    db.session.execute("INSERT INTO t VALUES (2, $1, $2)", &negative).unwrap();
    for row in db.session.execute("SELECT d, r FROM t", &[]).unwrap().rows().unwrap() {
        let [Value::Double(double), Value::Real(real)] = row[..] else { panic!("{row:?}") };
        assert!(double.is_sign_positive() && real.is_sign_positive());
    }
}
