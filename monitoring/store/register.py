"""Each hospital's disagreements with the registers that have been loaded."""

import pandas as pd
import sqlalchemy as sa

from monitoring.store import bulk
from monitoring.store.schema.register import COUNT_COLUMNS, register_comparisons
from monitoring.store.tables import Db


def add_comparisons(db: Db, rows: pd.DataFrame) -> None:
    bulk.insert_frame(db, register_comparisons, rows)


def load_comparisons(db: Db, **filters: str) -> pd.DataFrame:
    """Return the rows whose columns equal `filters`, oldest first."""
    columns = register_comparisons.c["loaded", "outcome", "hospital", *COUNT_COLUMNS]
    rows = bulk.fetch_frame(db, sa.select(*columns).filter_by(**filters))
    return rows.sort_values(list(rows), ignore_index=True)
