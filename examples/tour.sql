-- A tour of tombstones. Run it with: barrow run examples/tour.sql

CREATE TABLE messages (
    inbox text,
    id int,
    subject text,
    labels set<text>,
    PRIMARY KEY (inbox, id)
);

INSERT INTO messages (inbox, id, subject) VALUES
    ('sales', 1, 'Quote'), ('sales', 2, 'Order'), ('sales', 3, 'Invoice'),
    ('sales', 4, 'Reminder'), ('sales', 5, 'Receipt'), ('sales', 6, 'Survey'),
    ('spam', 1, 'Prize'), ('spam', 2, 'Lottery');

-- Six kinds of write leave a tombstone.
DELETE FROM messages WHERE inbox = 'spam';                                -- partition
DELETE FROM messages WHERE inbox = 'sales' AND id <= 2;                   -- range
DELETE FROM messages WHERE inbox = 'sales' AND id = 3;                    -- row
UPDATE messages SET subject = NULL WHERE inbox = 'sales' AND id = 4;      -- cell
UPDATE messages SET labels = {'paid'} WHERE inbox = 'sales' AND id = 5;   -- collection
INSERT INTO messages (inbox, id, subject) VALUES ('sales', 7, 'Login code')
    USING TTL 1;                                                          -- ttl, in a second
SELECT pg_sleep(1);

SELECT kind, cause, partition_key, clustering, column_name FROM system.tombstones;

-- A read counts the tombstones that it passes, and warns above a threshold (1000 by default).
SET tombstone_warn_threshold = 5;
SELECT * FROM messages;

-- Above the other threshold (100000 by default) it aborts. The SELECT above would now fail with
--   ERROR:  Scanned over 5 tombstones in public.messages; query aborted
-- and end this script, so ask for the cause instead. EXPLAIN counts, and never aborts.
SET tombstone_failure_threshold = 5;
EXPLAIN SELECT * FROM messages;

-- The cure: tombstones past their grace period (ten days by default) go at the next compaction.
ALTER TABLE messages WITH gc_grace_seconds = 0;
COMPACT TABLE messages;

-- The same rows, with no warning and no abort.
SELECT * FROM messages;
SELECT count(*) AS tombstones FROM system.tombstones;
