"""Record in an incident's history that the data behind it were corrected or withdrawn."""

from monitoring.store.migration_operations import widen_enum_check

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    widen_enum_check("incident_events", "action", "revised")
