-- How far each variable has moved from the reference period, at each hospital.
SELECT r.as_of, d.hospital, v.name AS variable,
       CASE WHEN d.distance IS NULL THEN '' ELSE v.method END AS method,
       d.distance, d.effect, i.importance, d.run, d.note, d.n, d.low, d.high, d.sampling_error,
       s.reference, s.overall_distance, s.overall_low, s.overall_high
FROM drift_distances d
JOIN runs r ON r.id = d.run
JOIN drift_variables v ON v.id = d.variable
JOIN drift_summaries s ON s.run = d.run AND s.hospital = d.hospital
LEFT JOIN drift_importance i ON i.run = d.run AND i.hospital = d.hospital AND i.variable = v.name
WHERE d.run IN (SELECT max(id) FROM runs GROUP BY as_of)
