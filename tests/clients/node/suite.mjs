import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import pg from "pg";
import Cursor from "pg-cursor";

const INSERT = "INSERT INTO items VALUES ($1, $2)";
const KEYS = "SELECT k FROM items ORDER BY k";

let pool, client;

beforeEach(async () => {
  pool = new pg.Pool();
  client = await pool.connect();
  await client.query("TRUNCATE items");
});

afterEach(async () => {
  client.release();
  await pool.end();
});

const keys = (rows) => rows.map((row) => row.k);
const committedKeys = async () => keys((await pool.query(KEYS)).rows);

test("a pool writes and reads", async () => {
  const insert = (k) => pool.query({ name: "insert", text: INSERT, values: [k, `v${k}`] });
  await Promise.all([1, 2, 3, 4].map(insert));
  const deleted = await pool.query("DELETE FROM items WHERE k = ANY($1)", [[1, 9]]);
  assert.deepEqual([deleted.command, deleted.rowCount], ["DELETE", 1]);
  const { rows } = await pool.query("SELECT * FROM items WHERE k > $1 ORDER BY k LIMIT $2", [2, 1]);
  assert.deepEqual(rows, [{ k: 3, v: "v3" }]);
  const [count, nothing] = await pool.query("SELECT count(*) FROM items; SELECT 1 WHERE false");
  assert.deepEqual([count.rows, nothing.rows], [[{ count: "3" }], []]);
});

test("every type", async () => {
  const row = {
    k: 1, flag: true, tiny: -7, small: -7, whole: -7, big: "-7", huge: "-7", single: 1.5, wide: 0.1,
    exact: "-12345.678", price: "19.90", words: "it's é😀", plain: "abc", bytes: Buffer.of(0, 255),
    moment: new Date("2024-01-31T14:30:00.123Z"), day: new Date(2024, 0, 31), clock: "14:30:00",
    id: "123e4567-e89b-42d3-a456-426614174000", time_id: "50554d6e-29bb-11e5-b345-feff819cdc9f",
    address: "192.0.2.1", span: pg.types.getTypeParser(pg.types.builtins.INTERVAL)("3 days 01:02:03"),
    counts: [3, 1, 3], tags: ["a", "b c"], scores: { a: 1 }, pair: [1, "a"], grid: [[1], [2, 3]],
    home: { street: "Elm", number: 4 },
  };
  // The driver would send these two as PostgreSQL arrays.
  const json = { pair: JSON.stringify(row.pair), grid: JSON.stringify(row.grid) };
  const values = Object.values({ ...row, k: 2, ...json });
  await client.query(`INSERT INTO every_type VALUES (${values.map((_, i) => `$${i + 1}`)})`, values);
  const { rows } = await client.query("SELECT * FROM every_type ORDER BY k");
  assert.deepEqual(rows, [row, { ...row, k: 2 }]);
});

test("transactions and savepoints", async () => {
  await client.query("BEGIN");
  await client.query(INSERT, [1, "a"]);
  await client.query("SAVEPOINT before");
  await client.query(INSERT, [2, "b"]);
  await assert.rejects(client.query(INSERT, ["x", "c"]), { code: "22P02" });
  await client.query("ROLLBACK TO before");
  assert.deepEqual(await committedKeys(), []);
  await client.query("COMMIT");
  assert.deepEqual(await committedKeys(), [1]);
});

test("a cursor reads one snapshot", async () => {
  await client.query("INSERT INTO items (k) VALUES (1), (2), (3)");
  const cursor = client.query(new Cursor(KEYS));
  assert.deepEqual(keys(await cursor.read(2)), [1, 2]);
  await pool.query("DELETE FROM items WHERE k > 0");
  assert.deepEqual(keys(await cursor.read(2)), [3]);
  await cursor.close();
});

test("statement_timeout", async () => {
  const hasty = new pg.Pool({ statement_timeout: 200 });
  await assert.rejects(hasty.query(process.env.ENDLESS_QUERY), { code: "57014" });
  await hasty.end();
});

test("a tombstone warning is a notice", { skip: !process.env.JOBS_WARNING }, async () => {
  const notices = [];
  client.on("notice", ({ severity, message }) => notices.push([severity, message]));
  assert.deepEqual((await client.query("SELECT id FROM jobs")).rows, [{ id: 1002 }]);
  assert.deepEqual(notices, [["WARNING", process.env.JOBS_WARNING]]);
});
