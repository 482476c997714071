-- One row for each file received, and for each decision about stored cases.
-- A file's name is left out of its summary: senders put anything in those.
SELECT id AS batch, received, state, replace(summary, name || ': ', '') AS summary
FROM batches
