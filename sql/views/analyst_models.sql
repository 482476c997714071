-- One row for each model version, in its present state.
SELECT v.name, v.version, v.outcome, v.kind,
       CASE e.action
           WHEN 'registered' THEN 'candidate'
           WHEN 'made live' THEN 'live'
           ELSE e.action
       END AS state,
       e.effective AS since, v.trained_from, v.trained_to
FROM model_versions v
JOIN model_events e ON e.id = (
    SELECT max(id) FROM model_events WHERE model_version = v.id AND action <> 'made benchmark'
)
