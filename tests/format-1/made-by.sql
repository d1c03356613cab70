-- What `barrow run --set memory_limit=64MiB` was given to make `data`. A `barrow dump` of graves
-- was then loaded into other.loaded, and BACKUP TO made `backup`.
CREATE KEYSPACE other;
CREATE TYPE address (street text, zip int);
CREATE ROLE owner ADMIN PASSWORD 'example';
CREATE ROLE writer READ WRITE;
CREATE ROLE reader;
CREATE TABLE scalars (id int PRIMARY KEY, a boolean, b tinyint, c smallint, d int, e bigint, f real, g double, h text, i blob,
    j timestamp, k date, l time, m uuid, n decimal, o numeric(10, 2), p ascii, q varint,
    r timeuuid, s inet, t duration, u varchar(5));
CREATE TABLE keys (id int, a boolean, b tinyint, c smallint, d int, e bigint, f real, g double, h text, i blob,
    j timestamp, k date, l time, m uuid, n decimal, o numeric(10, 2), p ascii, q varint,
    r timeuuid, s inet, t tuple<int, text>, u frozen<address>, v frozen<list<int>>,
    w frozen<set<int>>, x frozen<map<text, int>>,
    PRIMARY KEY ((id, a), b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
) WITH CLUSTERING ORDER BY (b DESC, c ASC, d ASC, e ASC, f ASC, g ASC, h DESC);
CREATE TABLE nested (id int PRIMARY KEY, s set<int>, l list<text>, m map<text, frozen<list<int>>>,
    t tuple<int, text>, home address, work frozen<address>, whole frozen<map<date, decimal>>,
    dropped int DEFAULT 1);
CREATE TABLE hits (page text PRIMARY KEY, n counter);
CREATE TABLE graves (p int, c int, fixed text STATIC, v text, tags set<int>, PRIMARY KEY (p, c));
CREATE TABLE other.loaded (p int, c int, fixed text STATIC, v text, tags set<int>,
    PRIMARY KEY (p, c));
CREATE MATERIALIZED VIEW by_v AS SELECT p, c, v FROM graves
    WHERE v IS NOT NULL AND p IS NOT NULL AND c > 1 PRIMARY KEY (v, p, c);
CREATE TABLE other.bulk (id int PRIMARY KEY, square bigint NOT NULL, kind text, long text
) WITH comment = 'Two blocks, a dictionary and pages' AND undelete = false
    AND tombstone_warn_threshold = off AND tombstone_failure_threshold = 5000;

-- Keys below 10 go to segments, and what their tombstones hide to a history file.
INSERT INTO scalars VALUES (1, true, -8, -1600, 320000, -6400000000, 1.5, -2.25, 'zoë', 0x00CAFE,
    '2024-01-31 14:30:00.000001', '1969-07-20', '14:30:00.5', 123e4567-e89b-42d3-a456-426614174000,
    -19.995, 7.5, 'abc', 12345678901234567890123, 50554d6e-29bb-11e5-b345-feff819cdc9f, '192.0.2.1', 1mo2d3h, 'short');
INSERT INTO scalars VALUES (2, false, 127, 32767, -2147483648, 9223372036854775807, -Infinity, NaN, '', 0x,
    '0001-01-01', '9999-12-31', '00:00:00', 50554d6e-29bb-11e5-b345-feff819cdc9f,
    0, -0.01, '', -1, 00000000-0000-1000-8000-000000000000, '::1', -1ns, NULL);
INSERT INTO keys VALUES (1, true, -8, -1600, 320000, -6400000000, 1.5, -2.25, 'zoë', 0x00CAFE,
    '2024-01-31 14:30:00.000001', '1969-07-20', '14:30:00.5', 123e4567-e89b-42d3-a456-426614174000,
    -19.995, 7.5, 'abc', 12345678901234567890123, 50554d6e-29bb-11e5-b345-feff819cdc9f, '192.0.2.1',
    (1, 'a'), {street: 'Main'}, [2, 1], {2, 1}, {'a': 1});
INSERT INTO keys VALUES (1, false, 127, 32767, -2147483648, 9223372036854775807, -Infinity, 0, '', 0x,
    '0001-01-01', '9999-12-31', '00:00:00', 50554d6e-29bb-11e5-b345-feff819cdc9f,
    0, -0.01, '', -1, 00000000-0000-1000-8000-000000000000, '::1',
    (NULL, ''), {zip: 1}, [], {}, {});
INSERT INTO nested VALUES (1, {3, 1}, ['b', 'c'], {'x': [1, 2], 'y': []}, (1, NULL),
    {street: 'Main', zip: 1234}, {street: 'Mill'}, {'2024-01-31': 1.5}, DEFAULT);
UPDATE nested SET l = ['a'] + l, home.zip = 4321 WHERE id = 1;
UPDATE hits SET n = n + 5 WHERE page = 'home';
INSERT INTO graves (p, c, fixed, v, tags) SELECT p, c, 's', 'v' || p || c, ARRAY[1, 2]
    FROM generate_series(1, 5) a(p), generate_series(1, 4) b(c);
BEGIN;
INSERT INTO other.bulk
    SELECT n, n * n, 'kind' || n % 3, CASE WHEN n = 7 THEN repeat('0123456789', 2000) END
    FROM generate_series(1, 4200) s(n);
COMMIT;
FLUSH;
DELETE FROM graves WHERE p = 1;
DELETE FROM graves WHERE p >= 4 AND p < 6;
DELETE FROM graves WHERE p = 2 AND c = 1;
DELETE FROM graves WHERE p = 2 AND c = 3;
DELETE FROM graves WHERE p = 2 AND c >= 3;
DELETE v FROM graves WHERE p = 2 AND c = 2;
DELETE tags FROM graves WHERE p = 3 AND c = 1;
UPDATE graves SET v = NULL, tags = tags - {1} WHERE p = 3 AND c = 2;
INSERT INTO graves (p, c, v) VALUES (3, 5, 'expired') USING TTL 1;
UPDATE graves USING TTL 1 SET v = 'expired' WHERE p = 3 AND c = 3;
UPDATE graves USING TTL 100000 AND TIMESTAMP 1700000000000000 SET v = 'expires' WHERE p = 3 AND c = 6;
COMPACT TABLE graves;
ALTER TYPE address ADD town text;
FLUSH;

-- The others stay in the log.
INSERT INTO scalars VALUES (11, true, -8, -1600, 320000, -6400000000, 1.5, -2.25, 'zoë', 0x00CAFE,
    '2024-01-31 14:30:00.000001', '1969-07-20', '14:30:00.5', 123e4567-e89b-42d3-a456-426614174000,
    -19.995, 7.5, 'abc', 12345678901234567890123, 50554d6e-29bb-11e5-b345-feff819cdc9f, '192.0.2.1', 1mo2d3h, 'short');
INSERT INTO scalars VALUES (12, false, 127, 32767, -2147483648, 9223372036854775807, -Infinity, NaN, '', 0x,
    '0001-01-01', '9999-12-31', '00:00:00', 50554d6e-29bb-11e5-b345-feff819cdc9f,
    0, -0.01, '', -1, 00000000-0000-1000-8000-000000000000, '::1', -1ns, NULL);
INSERT INTO keys VALUES (11, true, -8, -1600, 320000, -6400000000, 1.5, -2.25, 'zoë', 0x00CAFE,
    '2024-01-31 14:30:00.000001', '1969-07-20', '14:30:00.5', 123e4567-e89b-42d3-a456-426614174000,
    -19.995, 7.5, 'abc', 12345678901234567890123, 50554d6e-29bb-11e5-b345-feff819cdc9f, '192.0.2.1',
    (1, 'a'), {street: 'Main'}, [2, 1], {2, 1}, {'a': 1});
INSERT INTO keys VALUES (11, false, 127, 32767, -2147483648, 9223372036854775807, -Infinity, 0, '', 0x,
    '0001-01-01', '9999-12-31', '00:00:00', 50554d6e-29bb-11e5-b345-feff819cdc9f,
    0, -0.01, '', -1, 00000000-0000-1000-8000-000000000000, '::1',
    (NULL, ''), {zip: 1}, [], {}, {});
INSERT INTO nested VALUES (11, {3, 1}, ['b', 'c'], {'x': [1, 2], 'y': []}, (1, NULL),
    {street: 'Main', zip: 1234}, {street: 'Mill'}, {'2024-01-31': 1.5}, DEFAULT);
UPDATE nested SET l = ['a'] + l, home.zip = 4321 WHERE id = 11;
UPDATE hits SET n = n + 15 WHERE page = 'home';
INSERT INTO graves (p, c, fixed, v, tags) SELECT p, c, 's', 'v' || p || c, ARRAY[1, 2]
    FROM generate_series(11, 15) a(p), generate_series(1, 4) b(c);
DELETE FROM graves WHERE p = 11;
DELETE FROM graves WHERE p >= 14 AND p < 16;
DELETE FROM graves WHERE p = 12 AND c = 1;
DELETE FROM graves WHERE p = 12 AND c = 3;
DELETE FROM graves WHERE p = 12 AND c >= 3;
DELETE v FROM graves WHERE p = 12 AND c = 2;
DELETE tags FROM graves WHERE p = 13 AND c = 1;
UPDATE graves SET v = NULL, tags = tags - {1} WHERE p = 13 AND c = 2;
INSERT INTO graves (p, c, v) VALUES (13, 5, 'expired') USING TTL 1;
UPDATE graves USING TTL 1 SET v = 'expired' WHERE p = 13 AND c = 3;
UPDATE graves USING TTL 100000 AND TIMESTAMP 1700000000000000 SET v = 'expires' WHERE p = 13 AND c = 6;
ALTER TABLE nested DROP dropped;
