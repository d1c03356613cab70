//! The names and types that a prepared statement tells a client.

use crate::harness::Harness;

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
