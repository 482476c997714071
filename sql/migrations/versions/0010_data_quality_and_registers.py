"""Add each standing's data quality, and the comparisons with death registers."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

COUNT_COLUMNS = ("matched", "unreported", "blank", "unconfirmed")

# Earlier runs had no data checks, and withheld an outlier while it had an open data alarm.
MARK_UNRELIABLE_STANDINGS = """
UPDATE standings SET is_reliable = :is_reliable
WHERE verdict IN ('data incomplete', 'better') OR funnel_band = 'below 99.8%'
   OR (funnel_band = 'above 99.8%' AND EXISTS (
       SELECT 1 FROM incidents i JOIN incident_events e ON e.incident = i.id
       WHERE i.cause = 'data' AND i.hospital = standings.hospital AND e.run <= standings.run
       GROUP BY i.id
       HAVING count(CASE WHEN e.severity = 'alarm' THEN 1 END) > 0
          AND count(CASE WHEN e.action IN ('cleared', 'resolved') THEN 1 END) = 0))
"""


def upgrade() -> None:
    for name in ("is_reference", "is_reliable"):
        column = sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.true())
        op.add_column("standings", column)
    op.execute(sa.text(MARK_UNRELIABLE_STANDINGS).bindparams(is_reliable=False))
    op.create_table(
        "register_comparisons",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("digest", "outcome", "hospital")),
        sa.Column("loaded", sa.Date(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in COUNT_COLUMNS),
        *(
            sa.CheckConstraint(f"{name} >= 0", name=op.f(f"ck_register_comparisons_{name}"))
            for name in COUNT_COLUMNS
        ),
        sa.PrimaryKeyConstraint(
            "digest", "outcome", "hospital", name=op.f("pk_register_comparisons")
        ),
    )
