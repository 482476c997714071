"""Reword the remedies of release 0.1.0 that told a hospital's staff to run a command."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

REWORDED_REMEDIES = {
    "If the row is right, run `riskwatch batches confirm`; if not, `riskwatch batches discard`": (
        "An operator confirms the row if it is right, and discards it if not"
    ),
    "If it is the same operation, take out the wrong one with `riskwatch cases withdraw`": (
        "If it is the same operation, ask an operator to withdraw the wrong one"
    ),
    "If it corrects that case, run `riskwatch batches confirm`; if it is another operation, "
    "send both in one file": (
        "If it corrects that case, an operator confirms it; if it is another operation, "
        "send both in one file"
    ),
}


def upgrade() -> None:
    remarks = sa.table("batch_remarks", sa.column("remedy", sa.Text))
    for old_text, new_text in REWORDED_REMEDIES.items():
        op.execute(remarks.update().where(remarks.c.remedy == old_text).values(remedy=new_text))
