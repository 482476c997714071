"""Tables of the yearly outlier review. All are append-only, and hold no patient's values."""

from enum import StrEnum

import sqlalchemy as sa

from monitoring.domain.settings.outliers import ReviewStage
from monitoring.store.schema.base import make_enum_check, make_id_column, metadata


class ReviewResult(StrEnum):
    """A hospital's result over a review's period, most serious first."""

    ALARM = "alarm level"
    NON_PARTICIPATION = "non-participation"
    REPEAT_ALERT = "repeat alert level"
    ALERT = "alert level"
    POSITIVE = "positive outlier"
    INCOMPLETE = "data incomplete"
    WITHIN = "not an outlier"
    TOO_FEW = "too few cases"

    @property
    def is_outlier(self) -> bool:
        return self not in (ReviewResult.INCOMPLETE, ReviewResult.WITHIN, ReviewResult.TOO_FEW)


outlier_reviews = sa.Table(
    "outlier_reviews",
    metadata,
    make_id_column(),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("first_day", sa.Date, nullable=False),
    sa.Column("last_day", sa.Date, nullable=False),
    sa.Column("policy", sa.JSON, nullable=False),
)

outlier_analyses = sa.Table(
    "outlier_analyses",
    metadata,
    make_id_column(),
    sa.Column("review", sa.ForeignKey("outlier_reviews.id"), nullable=False),
    sa.Column("run", sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("at", sa.DateTime, nullable=False),
    sa.Column("context", sa.JSON, nullable=False),
)

outlier_results = sa.Table(
    "outlier_results",
    metadata,
    sa.Column("analysis", sa.ForeignKey("outlier_analyses.id"), primary_key=True),
    sa.Column("hospital", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("result", sa.Text, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("n", "missing", "absent")),
    sa.Column("observed", sa.Integer, nullable=False),
    sa.Column("expected", sa.Double, nullable=False),
    *(sa.Column(name, sa.Double) for name in ("oe", "oe_low", "oe_high")),
    sa.Column("is_reliable", sa.Boolean, nullable=False),
    make_enum_check("result", ReviewResult),
)

outlier_events = sa.Table(
    "outlier_events",
    metadata,
    make_id_column(),
    sa.Column("review", sa.ForeignKey("outlier_reviews.id"), nullable=False),
    sa.Column("hospital", sa.Text, nullable=False),
    sa.Column("analysis", sa.ForeignKey("outlier_analyses.id"), nullable=False),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("due", sa.Date),
    sa.Column("at", sa.DateTime, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("letter", sa.Text, nullable=False),
    make_enum_check("stage", ReviewStage),
)

outlier_closures = sa.Table(
    "outlier_closures",
    metadata,
    sa.Column("review", sa.ForeignKey("outlier_reviews.id"), primary_key=True, autoincrement=False),
    sa.Column("is_signed_off", sa.Boolean, nullable=False),
    sa.Column("at", sa.DateTime, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
)

outlier_reminders = sa.Table(
    "outlier_reminders",
    metadata,
    make_id_column(),
    sa.Column("event", sa.ForeignKey("outlier_events.id"), nullable=False, index=True),
    sa.Column("scheduled", sa.Date, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("is_sent", sa.Boolean, nullable=False),
    sa.Column("at", sa.DateTime, nullable=False),
)
