-- Each figure as its as-of date left it: a later run on the same date replaces an earlier.
SELECT as_of, "window", month, model, version, outcome, hospital, metric,
       value, low, high, n, events, note, run
FROM (
    SELECT r.as_of, m.*, d.version, d.outcome,
           row_number() OVER (
               PARTITION BY r.as_of, m.model, m."window", m.month, m.hospital, m.metric
               ORDER BY m.run DESC
           ) AS newest
    FROM metrics m
    JOIN runs r ON r.id = m.run
    JOIN measurements d ON d.run = m.run AND d.model = m.model
) figures
WHERE newest = 1
