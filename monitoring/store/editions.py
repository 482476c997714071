"""Report editions. Each records the inputs, besides its run, that determine its contents."""

from dataclasses import asdict, dataclass

from monitoring.store.schema.runs import editions
from monitoring.store.tables import Db


@dataclass(frozen=True)
class EditionPlan:
    run: int
    previous_run: int | None  # the edition that restatements are counted from
    smallest_public_count: int


def add_edition(db: Db, plan: EditionPlan) -> None:
    db.execute(editions.insert().values(asdict(plan)))


def get_edition_plan(db: Db, run_id: int) -> EditionPlan | None:
    row = db.execute(editions.select().where(editions.c.run == run_id)).first()
    return EditionPlan(*row) if row else None
