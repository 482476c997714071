-- Each hospital's verdict for each outcome, from the last run of each as-of date.
SELECT r.as_of, s.outcome, s.hospital, s.verdict, s.reason, s.since, s.n, s.missing, s.pending,
       s.observed, s.expected, s.oe, s.oe_low, s.oe_high, s.funnel_band, s.cusum, s.cusum_limit,
       s.run
FROM standings s
JOIN runs r ON r.id = s.run
WHERE s.run IN (SELECT max(id) FROM runs GROUP BY as_of)
