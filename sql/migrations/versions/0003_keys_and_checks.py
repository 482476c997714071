"""Add the missing primary keys, foreign keys and CHECK constraints."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

COUNT_CHECKS = {name: f"{name} >= 0" for name in ("n", "missing", "pending")}


def format_enum_condition(column_name: str, values: str) -> dict[str, str]:
    """Return {check name: condition} for `values`, which are separated by commas."""
    comparisons = (f"{column_name} = '{value}'" for value in values.split(", "))
    return {column_name: " OR ".join(comparisons)}


CHECKS_BY_TABLE = {
    "batches": format_enum_condition(
        "state",
        "accepted, quarantined, rejected, repeat, withdrawal, confirmation, discard, erasure",
    ),
    "batch_remarks": format_enum_condition(
        "action",
        "rejected, quarantined, held, not stored, blanked, excluded, converted, filled, noted",
    ),
    "revisions": format_enum_condition(
        "state", "accepted, quarantined, excluded, withdrawn, unplaced"
    ),
    "incidents": format_enum_condition("cause", "model, hospital, data, case_mix, system"),
    "incident_events": {
        **format_enum_condition(
            "action", "found, cleared, acknowledged, silenced, resolved, replied"
        ),
        **format_enum_condition("severity", "watch, alarm"),
        "finding": "(severity IS NULL) = (finding IS NULL)",
    },
    "message_attempts": format_enum_condition(
        "result", "sending, sent, failed, delivered, overtaken"
    ),
    "model_versions": {"version": "version >= 1"},
    "model_events": format_enum_condition(
        "action", "registered, made live, retired, rejected, made benchmark"
    ),
    "users": {
        **format_enum_condition("role", "operator, lead, on-call"),
        "hospital": "role <> 'lead' OR hospital <> ''",
    },
    "credentials": format_enum_condition("kind", "session, token"),
    "standings": {
        **format_enum_condition(
            "verdict", "as expected, better, watch, alarm, too few cases to tell, data incomplete"
        ),
        **COUNT_CHECKS,
    },
    "tallies": COUNT_CHECKS,
}
# (table, columns, referenced table, referenced columns)
FOREIGN_KEYS = [
    ("batches", ["about"], "batches", ["id"]),
    ("live_runs", ["id"], "runs", ["id"]),
    ("measurements", ["model", "version"], "model_versions", ["name", "version"]),
    ("retraining_decisions", ["name", "candidate"], "model_versions", ["name", "version"]),
    ("tallies", ["model", "run"], "measurements", ["model", "run"]),
]


def upgrade() -> None:
    for table_name, checks in CHECKS_BY_TABLE.items():
        with op.batch_alter_table(table_name) as table:
            for name, condition in checks.items():
                table.create_check_constraint(op.f(f"ck_{table_name}_{name}"), sa.text(condition))
    for table_name, columns, referenced_table, referenced_columns in FOREIGN_KEYS:
        with op.batch_alter_table(table_name) as table:
            name = op.f(f"fk_{table_name}_{columns[0]}")
            table.create_foreign_key(name, referenced_table, columns, referenced_columns)

    # The primary key replaces the index, and `measurements` already references `runs`.
    op.drop_index("ix_metrics_run", "metrics")
    with op.batch_alter_table("metrics", table_kwargs={"sqlite_with_rowid": False}) as table:
        table.create_primary_key(
            op.f("pk_metrics"), ["run", "model", "window", "month", "hospital", "metric"]
        )
        table.drop_constraint(op.f("fk_metrics_run"), type_="foreignkey")
        table.create_foreign_key(
            op.f("fk_metrics_model"), "measurements", ["model", "run"], ["model", "run"]
        )
        table.create_check_constraint(op.f("ck_metrics_n"), "n >= 0 AND events BETWEEN 0 AND n")
