"""The parts of the dictionary and the settings that stored cases depend on, as last applied."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import date

import sqlalchemy as sa

from monitoring.store.schema.batches import batches
from monitoring.store.schema.configurations import configurations
from monitoring.store.tables import Db, get_next_id

_configuration = configurations.c


@dataclass(frozen=True)
class Configuration:
    key_columns: dict[str, str | None]  # by dictionary setting
    rules_digest: str  # of the ranges, derivations and exclusions
    current_codes: dict[str, str]  # by former hospital code


def add_configuration(db: Db, configuration: Configuration, last_batch: int) -> None:
    row = asdict(configuration) | {"id": get_next_id(db, configurations), "last_batch": last_batch}
    db.execute(configurations.insert(), row)


def get_configuration(db: Db, last_batch: int | None = None) -> Configuration | None:
    """Return the configuration in force at the data cut-off `last_batch`, or the latest."""
    query = sa.select(*_configuration["key_columns", "rules_digest", "current_codes"])
    if last_batch is not None:
        query = query.where(_configuration.last_batch <= last_batch)
    row = db.execute(query.order_by(_configuration.id.desc()).limit(1)).first()
    return Configuration(*row) if row else None


def has_changed_since(db: Db, batch_id: int) -> bool:
    """Return whether a configuration was applied after `batch_id` was stored."""
    query = sa.select(_configuration.id).where(_configuration.last_batch >= batch_id)
    return db.scalar(query.limit(1)) is not None


def get_current_codes(
    db: Db, last_batch: int | None = None, as_of: date | None = None
) -> dict[str, str]:
    """Return each former hospital code's current code: now, at `last_batch`, or on `as_of`.

    A revision keeps the code that it was sent under, and readers translate it with this mapping.
    """
    if as_of and last_batch is None:
        query = sa.select(sa.func.max(batches.c.id)).where(batches.c.received <= as_of)
        last_batch = db.scalar(query) or 0
    configuration = get_configuration(db, last_batch)
    return configuration.current_codes if configuration else {}


def list_equivalent_codes(code: str, current_codes: Mapping[str, str]) -> list[str]:
    """Return the current code of the hospital `code`, followed by its former codes."""
    current_code = current_codes.get(code, code)
    return [current_code, *(old for old, new in current_codes.items() if new == current_code)]


def expand_codes(codes: Iterable[str], current_codes: Mapping[str, str]) -> set[str]:
    """Return every code that the hospitals in `codes` have had."""
    return {other for code in codes for other in list_equivalent_codes(code, current_codes)}
