"""Record the acknowledgement and resolution of a pager's alert as delivery attempts."""

from monitoring.store.migration_operations import widen_enum_check

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    widen_enum_check("message_attempts", "result", "acknowledged", "resolved")
