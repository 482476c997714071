-- The AUC and CEM that the risks imply for cases whose outcomes are pending.
SELECT r.as_of, e.hospital, e.model, e.n, e.expected, e.estimated_auc, e.estimated_cem, e.run
FROM pending_estimates e
JOIN runs r ON r.id = e.run
WHERE e.run IN (SELECT max(id) FROM runs GROUP BY as_of)
