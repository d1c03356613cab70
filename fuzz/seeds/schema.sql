CREATE TYPE address (street text, zip int);
CREATE TABLE t (k int, c int, s text STATIC, v text, n bigint, tags set<text>, PRIMARY KEY (k, c));
CREATE TABLE scalars (k int, c int, b boolean, i1 tinyint, i2 smallint, vi varint, d decimal, p numeric(10, 2), r real, f double, a ascii, bl blob, ts timestamp, dt date, tm time, du duration, u uuid, tu timeuuid, ip inet, PRIMARY KEY (k, c)) WITH CLUSTERING ORDER BY (c DESC);
CREATE TABLE nested (k int, c int, name text, pair frozen<tuple<decimal, text>>, l list<int>, m map<text, frozen<list<int>>>, home address, old frozen<set<frozen<address>>>, PRIMARY KEY (k, c, name, pair));
CREATE TABLE counts (k int, c int, hits counter, PRIMARY KEY (k, c));
