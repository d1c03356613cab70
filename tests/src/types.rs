//! The names and types that a prepared statement tells a client.

use barrow_sql::Value;

use crate::harness::{Harness, lines};

#[test]
fn a_parameter_has_the_type_of_its_cast_or_its_clause() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int, c int, PRIMARY KEY (k, c))");
    let sql = "SELECT $1::int, $2::numeric(10, 2), $3::text[] FROM t WHERE c + 1 = $4::smallint PER PARTITION LIMIT $5";
    let prepared = db.session.prepare(sql).unwrap();
    let types = Vec::from_iter(prepared.parameter_types().iter().map(ToString::to_string));
    assert_eq!(types, ["int", "decimal", "list<text>", "smallint", "bigint"]);
}

#[test]
fn a_parameter_has_the_type_of_what_stands_beside_it() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text, l list<int>); INSERT INTO t VALUES (1, 'abc', [1])");
    let sql = "SELECT coalesce($1, k), CASE WHEN k > 0 THEN $2 ELSE k END, substr(v, $3), round(1.26, $4), n \
        FROM t, generate_series(2, $5) n WHERE $6 AND l && $7";
    let prepared = db.session.prepare(sql).unwrap();
    let types = Vec::from_iter(prepared.parameter_types().iter().map(ToString::to_string));
    assert_eq!(types, ["int", "int", "int", "int", "bigint", "boolean", "list<int>"]);
    let values = [
        7.into(),
        8.into(),
        2.into(),
        1.into(),
        2.into(),
        true.into(),
        Value::List(vec![1.into()]),
    ];
    assert_eq!(lines(&mut db.session.run(&prepared, &values).unwrap()).unwrap(), ["7 8 bc 1.3 2"]);
}

#[test]
fn an_array_of_a_type_with_a_size_is_an_array() {
    let prepared = Harness::new().session.prepare("SELECT $1::numeric(10, 2)[]").unwrap();
    assert_eq!(prepared.parameter_types()[0].to_string(), "list<decimal>");
}

#[test]
fn results_have_the_names_and_types_of_postgresql() {
    let sql = "SELECT 1, -1, 2147483648, '1'::integer, NULL::pg_catalog.text, trim(' a')";
    let prepared = Harness::new().session.prepare(sql).unwrap();
    let fields = prepared.schema().unwrap().fields().iter();
    let fields = fields.map(|field| format!("{} {}", field.name(), field.data_type()));
    let expected = [
        "?column? Int32",
        "?column? Int32",
        "?column? Int64",
        "int4 Int32",
        "text Utf8View",
        "btrim Utf8View",
    ];
    assert_eq!(Vec::from_iter(fields), expected);
}
