"""Recent sign-in attempts, which every portal process counts against the same limits."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from monitoring.store.schema.users import sign_in_attempts
from monitoring.store.tables import Db, get_next_id

_attempt = sign_in_attempts.c


class AttemptCounts(NamedTuple):
    account_and_address: int
    account: int
    address: int


def count_attempts(db: Db, account_digest: str, address: str, since: datetime) -> AttemptCounts:
    is_account, is_address = _attempt.account_digest == account_digest, _attempt.address == address
    conditions = (is_account & is_address, is_account, is_address)
    query = sa.select(*(sa.func.count().filter(condition) for condition in conditions))
    return AttemptCounts._make(db.execute(query.where(_attempt.at > since)).one())


def add_attempt(db: Db, account_digest: str, address: str, at: datetime) -> None:
    row = {"account_digest": account_digest, "address": address, "at": at}
    db.execute(sign_in_attempts.insert(), row | {"id": get_next_id(db, sign_in_attempts)})


def delete_account_attempts(db: Db, account_digest: str) -> None:
    db.execute(sign_in_attempts.delete().where(_attempt.account_digest == account_digest))


def delete_old_attempts(db: Db, until: datetime) -> None:
    db.execute(sign_in_attempts.delete().where(_attempt.at <= until))
