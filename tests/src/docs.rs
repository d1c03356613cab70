//! Runs the manual's examples: each page's `sql` blocks in order, on one database. A `text` block
//! straight after one is its last result, as psql lays it out.

use barrow_sql::{Script, Value};

use crate::harness::Harness;

fn cells(line: &str) -> Vec<String> {
    line.split('|').map(|cell| cell.trim().into()).collect()
}

/// The names and then the rows of the last statement.
fn run(db: &mut Harness, sql: &str) -> Vec<Vec<String>> {
    let (mut script, mut result) = (Script::new(sql.as_bytes()), Vec::new());
    while let Some(statement) = script.next_statement().unwrap() {
        let answer = db.session.execute(&statement.text, &[]);
        let answer = answer.and_then(|mut response| Ok((response.rows()?, response)));
        let (rows, response) =
            answer.unwrap_or_else(|error| panic!("{}: {error:?}", statement.text));
        let text = |value: &Value| if value.is_null() { String::new() } else { value.to_string() };
        let names = response
            .schema()
            .map(|schema| schema.fields().iter().map(|field| field.name().clone()).collect());
        result = names
            .into_iter()
            .chain(rows.iter().map(|row| row.iter().map(text).collect()))
            .collect();
    }
    result
}

fn check(page: &str) {
    let (mut db, parts, mut compared) = (Harness::new(), Vec::from_iter(page.split("```")), 0);
    for (index, sql) in parts
        .iter()
        .enumerate()
        .filter_map(|(index, part)| Some((index, part.strip_prefix("sql\n")?)))
    {
        let result = run(&mut db, sql);
        if let [between, next, ..] = parts[index + 1..]
            && let Some(shown) = next.strip_prefix("text\n").filter(|_| between.trim().is_empty())
        {
            let shown = shown.lines().filter(|line| !line.starts_with("--")).map(cells);
            assert_eq!(result, Vec::from_iter(shown), "{sql}");
            compared += 1;
        }
    }
    assert!(compared > 0);
}

#[test]
fn the_language_reference() {
    check(include_str!("../../docs/language.md"));
}

#[test]
fn the_differences_from_cassandra() {
    check(include_str!("../../docs/cassandra.md"));
}

#[test]
fn the_life_of_a_tombstone() {
    check(include_str!("../../docs/tombstones.md"));
}
