"""Immutable predictions: one for each model version and case revision."""

import numpy as np
import pandas as pd
import sqlalchemy as sa

from monitoring.store import bulk, models
from monitoring.store.schema.models import predictions
from monitoring.store.tables import Db


def add_predictions(db: Db, version: models.ModelVersion, risks: pd.Series) -> None:
    """Store the predictions of `version`. `risks` is indexed by revision id."""
    rows = {"revision": risks.index, "model_version": version.id, "risk": risks.to_numpy()}
    bulk.insert_frame(db, predictions, pd.DataFrame(rows).sort_values("revision"))


def load_predictions(
    db: Db, version: models.ModelVersion, first_revision: int, last_revision: int
) -> pd.Series:
    """Return risks indexed by revision id, from `first_revision` to `last_revision` inclusive."""
    columns = predictions.c
    query = sa.select(columns.revision, columns.risk).where(
        *_build_range_filters(version, first_revision, last_revision)
    )
    with db.execute(query) as result:
        rows = np.array(result.cursor.fetchall(), [("revision", np.int64), ("risk", np.float64)])
    return pd.Series(rows["risk"], pd.Index(rows["revision"], name="revision"), name="risk")


def count_predictions(
    db: Db, version: models.ModelVersion, first_revision: int, last_revision: int
) -> int:
    query = sa.select(sa.func.count()).where(
        *_build_range_filters(version, first_revision, last_revision)
    )
    return db.execute(query).scalar_one()


def _build_range_filters(
    version: models.ModelVersion, first_revision: int, last_revision: int
) -> list[sa.ColumnElement[bool]]:
    columns = predictions.c
    return [
        columns.model_version == version.id,
        columns.revision.between(int(first_revision), int(last_revision)),
    ]
