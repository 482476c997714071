-- One row for each alert, from the query in monitoring/store/incident_states.py.
-- People's notes are left out, since they may describe a patient, and so are surgeons' alerts.
SELECT i.id, i.opened, i.alarmed, i.closed, i.severity, i.cause,
       i.finding ->> 'kind' AS kind,
       COALESCE(codes.value, i.hospital) AS hospital,
       i.finding ->> 'outcome' AS outcome,
       i.finding ->> 'model' AS model,
       i.finding ->> 'subject' AS subject,
       i.state,
       i.finding ->> 'summary' || COALESCE(' ' || NULLIF(i.revision_note, ''), '') AS summary,
       i.last_seen
FROM ({incident_states}) i
LEFT JOIN json_each_text(
    (SELECT current_codes FROM configurations ORDER BY id DESC LIMIT 1)
) codes ON codes.key = i.hospital
WHERE i.scope_level <> 'surgeon'
