"""A run's cohort, loaded once for all the pages that need it. Use it from `COHORT_QUEUE`."""

from functools import lru_cache

from monitoring.domain.cohort import Cohort
from monitoring.pipeline.history import load_run_cohort
from monitoring.store import runs
from monitoring.store.database import Store


@lru_cache(maxsize=1)
def load_cached_cohort(store: Store, run_id: int, erased_count: int) -> Cohort:
    """Load run `run_id`'s cohort. `erased_count` invalidates the cache after an erasure."""
    with store.begin_read() as db:
        run = runs.get_run(db, run_id)
    assert run is not None
    return load_run_cohort(store, run)
