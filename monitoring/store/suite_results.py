"""Each file's validation result, with the suite as it was when the file was received."""

import hashlib
import json

import sqlalchemy as sa

from monitoring.domain.expectations import Expectation, ExpectationResult, SuiteResult
from monitoring.store.schema.suite_results import suite_results, suites
from monitoring.store.tables import Db


def add_suite_result(db: Db, batch_id: int, suite_result: SuiteResult) -> None:
    expectations = list(map(vars, suite_result.expectations))
    digest = hashlib.sha256(json.dumps(expectations).encode()).hexdigest()
    if not db.scalar(sa.select(suites.c.digest).where(suites.c.digest == digest)):
        db.execute(suites.insert(), {"digest": digest, "expectations": expectations})
    db.execute(
        suite_results.insert(),
        {
            "batch": batch_id,
            "suite": digest,
            "parameters": suite_result.parameters,
            "results": [list(vars(result).values()) for result in suite_result.results],
        },
    )


def get_suite_result(db: Db, batch_id: int) -> SuiteResult | None:
    """Return the result of `batch_id`, or None if no suite was run on it."""
    query = sa.select(suites.c.expectations, suite_results).join_from(suite_results, suites)
    row = db.execute(query.where(suite_results.c.batch == batch_id)).first()
    if row is None:
        return None
    return SuiteResult(
        [Expectation(**expectation) for expectation in row.expectations],
        row.parameters,
        [ExpectationResult(*values) for values in row.results],
    )
