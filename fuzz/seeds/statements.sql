SELECT * FROM t WHERE k = $1 AND c IN (1, 2) ORDER BY c DESC LIMIT 2
SELECT JSON k, writetime(v), ttl(v), tags['x'..'z'] FROM t PER PARTITION LIMIT 1 ALLOW FILTERING
SELECT DISTINCT k, s FROM t WHERE k IN ? AND (c) > (1) -- comment
SELECT * FROM nested WHERE k = 1 AND (c, name) >= (2, 'a') AND m CONTAINS KEY 'a' AND l CONTAINS 1
SELECT home.zip, l[1], m['a'], map_keys(m), collection_sum(l), to_json(old), pair FROM nested
SELECT k, count(*), sum(n), avg(n), min(v), array_agg(c ORDER BY c) FROM t GROUP BY k HAVING max(c) > 1
SELECT a.k, rank() OVER (PARTITION BY a.k ORDER BY n DESC NULLS LAST) FROM t a LEFT JOIN scalars b USING (k, c)
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT * FROM r
SELECT (SELECT max(c) FROM t), CASE WHEN n % 2 = 0 THEN 'e' ELSE v || E'\n' END FROM t WHERE EXISTS (SELECT 1 FROM counts)
SELECT d * p / 3, vi + 1, -i1, r::int, ts + du, dt - 1, floor(ts, 1h), to_date(tu), blob_as_int(int_as_blob(1)) FROM scalars
SELECT '2024-01-31'::date, '1 day 02:00:00'::interval, CAST('1e3' AS numeric(6, 1)), '{1,2}'::int[], (int)1, $$x$$, 0xff
SELECT repeat('a', 3), lpad(v, 5, 'x'), substr(v, 1, 2), v ~ '^a', v LIKE 'a%', round(1.5, 0) FROM t /* c */
SELECT * FROM generate_series(1, 5) g, unnest(ARRAY[1, 2]) u ORDER BY 1 OFFSET 1 FETCH FIRST 2 ROWS ONLY
SELECT min_timeuuid('2024-01-01'), to_unix_timestamp(now()), date_trunc('day', ts), extract(year FROM ts) FROM scalars
SELECT relname, format_type(atttypid, -1) FROM pg_catalog.pg_class c JOIN pg_attribute a ON a.attrelid = c.oid WHERE c.oid = 't'::regclass
SELECT table_name, count(*), string_agg(column_name, ',') FROM information_schema.columns GROUP BY 1 ORDER BY 2 LIMIT 1
SELECT set_config('search_path', 'public', false), current_setting('TimeZone'), version()
SELECT * FROM system.tombstones WHERE table_name = 't'; SELECT * FROM system.last_statement
INSERT INTO t (k, c, n) VALUES (1, 1, 2) ON CONFLICT (k, c) DO UPDATE SET n = t.n + excluded.n RETURNING *
INSERT INTO t (k, c, v) VALUES ($1, $2, UNSET) IF NOT EXISTS USING TTL 10
INSERT INTO t (k, c) SELECT k + 10, c FROM t
UPDATE t SET v = 'x', tags = tags - {'y'} WHERE k = 1 AND c = 1 IF v = 'a' AND n != 3
UPDATE nested SET l[0] = 5, l -= [2], m = m + {'z': [1]} WHERE k = 1 AND c = 2 AND name = 'n' AND pair = (1.5, 'a')
WITH w AS (SELECT 1 AS k) UPDATE t SET n = n * 2 FROM w WHERE t.k = w.k RETURNING n
DELETE FROM t USING TIMESTAMP 5 WHERE k IN (1, 3) AND c BETWEEN 1 AND 2
DELETE FROM t USING counts WHERE t.k = counts.k AND v IS NOT NULL RETURNING k
BEGIN; SAVEPOINT a; DELETE FROM t WHERE k = 1; ROLLBACK TO a; RELEASE a; SELECT * FROM t WHERE k = 1 FOR UPDATE; COMMIT
BEGIN READ ONLY; DECLARE c CURSOR FOR SELECT * FROM t; FETCH 2 FROM c; MOVE FORWARD 1 IN c; CLOSE c; ROLLBACK
PREPARE p (int) AS SELECT * FROM t WHERE k = $1; EXECUTE p (1); DEALLOCATE p; DISCARD ALL
SET statement_timeout = '1s'; SET LOCAL null_writes TO skip; SHOW ALL; RESET ALL
CREATE KEYSPACE IF NOT EXISTS ks WITH replication = {'class': 'SimpleStrategy'}; USE ks; DROP KEYSPACE ks
CREATE TABLE u (a text, b timeuuid DEFAULT now(), x varchar(3) NOT NULL, y int[], PRIMARY KEY ((a), b)) WITH gc_grace_seconds = 0; INSERT INTO u (a, x) VALUES ('a', 'b')
CREATE MATERIALIZED VIEW w AS SELECT n FROM t WHERE v IS NOT NULL AND c > 1 PRIMARY KEY (v, k, c); UPDATE t SET v = 'q' WHERE k = 1 AND c = 2
ALTER TABLE t ADD z int DEFAULT 1 + 1; ALTER TABLE t DROP v; ALTER TABLE t RENAME n TO o; SELECT * FROM t
ALTER TYPE address ADD city text; ALTER TABLE t WITH comment = 'c'; DESCRIBE SCHEMA
UNDELETE FROM t WHERE k = 2 SINCE '2020-01-01'; COMPACT; PURGE TABLE t; TRUNCATE counts
EXPLAIN ANALYZE DELETE FROM t WHERE k = 3; EXPLAIN SELECT * FROM t WHERE v = 'a'
COPY (SELECT * FROM nested) TO STDOUT WITH (FORMAT csv, HEADER, DELIMITER ';')
CREATE ROLE reader READ ONLY; DROP ROLE reader; COMMENT ON TABLE t IS 'c'
