-- One row for each monitoring run. A date can have several; the last is its current one.
SELECT id AS run, as_of, live, last_batch, "release"
FROM runs
