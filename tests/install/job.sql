CREATE TABLE jobs (queue text, id bigint, PRIMARY KEY (queue, id));
INSERT INTO jobs SELECT 'mail', id FROM generate_series(1, 1003) AS ids (id);
DELETE FROM jobs WHERE id IN (SELECT * FROM generate_series(1, 1001));
SELECT count(*) || ' jobs, from ' || min(id) AS answer FROM jobs;
