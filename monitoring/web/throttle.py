"""Rate limits on passwords and one-time codes. The database shares them between processes."""

import hmac
from collections.abc import Callable
from datetime import timedelta
from typing import Literal

from fastapi import HTTPException

from monitoring.domain.clock import get_utc_now
from monitoring.store import sign_in_attempts
from monitoring.store.sign_in_attempts import AttemptCounts
from monitoring.store.tables import Db
from monitoring.web.authorization import derive_key
from monitoring.web.request_context import RequestContext

Factor = Literal["password", "code"]

WINDOW_MINUTES = 15
MAX_ATTEMPTS: dict[Factor, AttemptCounts] = {
    # The strictest limit is on name and address, so an attacker cannot easily lock a user out.
    "password": AttemptCounts(account_and_address=5, account=20, address=50),
    # Only the holder of the password reaches this step, and a code is short.
    "code": AttemptCounts(account_and_address=5, account=5, address=50),
}


def limit_attempts[Result](
    context: RequestContext, factor: Factor, name: str, verify: Callable[[], Result]
) -> Result:
    """Call `verify`, or raise HTTP 429 if a limit is reached. A true result resets the count.

    Counting precedes verification, so that concurrent attempts cannot exceed a limit.
    """
    store, client = context.store, context.request.client
    address = client.host if client else ""
    # A keyed hash, because the name may be a password typed in the wrong field.
    digest = hmac.digest(derive_key(store, f"{factor} attempts"), name.encode(), "sha256").hex()
    now = get_utc_now()
    window_start = now - timedelta(minutes=WINDOW_MINUTES)

    def check_limits(db: Db) -> None:
        counts = sign_in_attempts.count_attempts(db, digest, address, window_start)
        if any(count >= limit for count, limit in zip(counts, MAX_ATTEMPTS[factor], strict=True)):
            raise HTTPException(
                429, f"There have been too many attempts. Try again in {WINDOW_MINUTES} minutes."
            )

    with store.begin_read() as db:  # a refused attempt must not queue for the write lock
        check_limits(db)
    with store.begin_write() as db:
        check_limits(db)
        sign_in_attempts.delete_old_attempts(db, window_start)
        sign_in_attempts.add_attempt(db, digest, address, now)
    if result := verify():
        with store.begin_write() as db:
            sign_in_attempts.delete_account_attempts(db, digest)
    return result
