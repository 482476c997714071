"""Give incidents a scope, and key findings' evidence by field name instead of display label."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from monitoring.store.schema.base import build_enum_condition

revision = "0005"
down_revision = "0004"

FIELD_BY_LABEL = {
    "version": "version",
    "cases": "case_count",
    "observed": "observed",
    "expected": "expected",
    "limit": "limit",
    "CUSUM": "cusum",
    "three-year O/E": "oe",
    "standard errors": "z",
    "Cases since": "cases_since",
    "Cases before": "cases_before",
    "Share since": "share_since",
    "Share before": "share_before",
    "Median since": "median_since",
    "Median before": "median_before",
    "Blank outcomes": "missing_count",
    "Recorded": "recorded_events",
    "Cases received": "received_count",
    "batch": "batch",
}
LIST_FIELD_BY_LABEL = {"Variables": "variables", "Hospitals most affected": "affected_hospitals"}
MAPPING_FIELD_BY_PREFIX = {
    "Standardised difference in ": "standardised_differences",
    "Change in the importance of ": "importance_changes",
}


def upgrade() -> None:
    with op.batch_alter_table("incidents") as batch_op:
        batch_op.add_column(sa.Column("scope_level", sa.Text()))
        batch_op.add_column(sa.Column("scope_code", sa.Text()))
    op.execute(
        "UPDATE incidents SET scope_code = hospital, "
        "scope_level = CASE WHEN hospital = '' THEN 'country' ELSE 'hospital' END"
    )
    with op.batch_alter_table("incidents") as batch_op:
        batch_op.alter_column("scope_level", nullable=False)
        batch_op.alter_column("scope_code", nullable=False)
        batch_op.create_check_constraint(
            op.f("ck_incidents_scope_level"),
            build_enum_condition("scope_level", ("country", "hospital", "surgeon")),
        )

    db = op.get_bind()
    events = sa.table("incident_events", sa.column("id"), sa.column("finding", sa.JSON()))
    rows = db.execute(sa.select(events).where(events.c.finding.is_not(None))).all()
    if rows:
        db.execute(
            events.update().where(events.c.id == sa.bindparam("event_id")),
            [{"event_id": row.id, "finding": convert_finding(row.finding)} for row in rows],
        )


def convert_finding(finding: dict[str, Any]) -> dict[str, Any]:
    code = finding["hospital"]
    return {key: value for key, value in finding.items() if key not in ("cause", "hospital")} | {
        "scope": {"level": "hospital" if code else "country", "code": code},
        "surgeon_hospital": "",
        "evidence": convert_evidence(finding),
    }


def convert_evidence(finding: dict[str, Any]) -> dict[str, Any]:
    evidence: dict[str, Any] = {}
    for label, stored_value in finding["evidence"].items():
        value = "NaN" if stored_value == "undefined" else stored_value
        prefix = next(filter(label.startswith, MAPPING_FIELD_BY_PREFIX), None)
        if prefix:
            values = evidence.setdefault(MAPPING_FIELD_BY_PREFIX[prefix], {})
            values[label.removeprefix(prefix)] = value
        elif label in LIST_FIELD_BY_LABEL:
            evidence[LIST_FIELD_BY_LABEL[label]] = stored_value.split("; ")
        elif label == "Usual":
            is_submission = finding["kind"] == "submission"
            evidence["expected_count" if is_submission else "expected_events"] = value
        elif label in FIELD_BY_LABEL:
            evidence[FIELD_BY_LABEL[label]] = value
        else:  # a metric's name, as in "auc" or "auc at deployment"
            evidence["metric"], _, suffix = label.partition(" ")
            evidence["metric_at_deployment" if suffix else "metric_value"] = value
    if finding["kind"] == "subgroup":
        variable, _, level = finding["subject"].partition(" = ")
        evidence |= {"subgroup_variable": variable, "subgroup_level": level}
    return evidence
