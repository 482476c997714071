"""Runs a source's query on its own database, which is not the workspace's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitoring.domain.credentials import Credentials, expand_variable
from monitoring.domain.errors import ConfigurationError, DatabaseError
from monitoring.domain.settings.sources import SourceSettings
from monitoring.store.database import POSTGRES_DRIVER, POSTGRES_TIMEOUT_OPTIONS

CHUNK_ROWS = 2000


class QueryResult(NamedTuple):
    columns: list[str]
    chunks: Iterator[Sequence[Sequence[Any]]]


@contextmanager
def stream_query(
    source: SourceSettings, credentials: Credentials, root: Path, cursor: date | None
) -> Iterator[QueryResult]:
    """Yield the rows updated since `overlap_days` before `cursor`, or all rows if it is None.

    A relative SQLite path starts at `root`. The transaction is never committed.
    """
    engine = _create_engine(source, credentials, root)
    failure_template = "cannot connect ({}): check the server, its address and the credentials"
    try:
        with engine.connect() as db:
            failure_template = "the query failed ({}): check the server, and try `query` there"
            _restrict_session(db, source.timeout_seconds)
            statement = _build_statement(source, cursor)
            with db.execute(statement, execution_options={"yield_per": CHUNK_ROWS}) as result:
                yield QueryResult(list(result.keys()), result.partitions(CHUNK_ROWS))
    except sa.exc.DBAPIError as error:
        # Only the type: a driver's message can quote a credential or a patient's value.
        raise DatabaseError(failure_template.format(type(error.orig).__name__)) from None
    finally:
        engine.dispose()


def _create_engine(source: SourceSettings, credentials: Credentials, root: Path) -> sa.Engine:
    assert source.database is not None
    try:
        url = sa.make_url(expand_variable(source.database)).set(
            username=credentials.login,
            password=credentials.password,
            host=credentials.host,
            port=credentials.port,
            database=credentials.database,
        )
        if url.drivername in ("postgresql", "postgres", POSTGRES_DRIVER):
            url = url.set(
                drivername=POSTGRES_DRIVER, query={**POSTGRES_TIMEOUT_OPTIONS, **url.query}
            )
        elif url.get_backend_name() == "sqlite":
            path = root / (url.database or "")
            if not path.is_file():  # connecting would create it
                raise ConfigurationError("its SQLite file does not exist: correct `database`")
            url = url.set(database=str(path))
        return sa.create_engine(url, hide_parameters=True, poolclass=sa.NullPool)
    except sa.exc.ArgumentError, ValueError:
        raise ConfigurationError(
            "`database` is not a SQLAlchemy URL: write it like postgresql://user@host/name"
        ) from None
    except ImportError as error:
        raise ConfigurationError(f"the driver {error.name} is missing: install it") from None


def _restrict_session(db: sa.Connection, timeout_seconds: int) -> None:
    if db.dialect.name == "postgresql":
        db.exec_driver_sql("SET TRANSACTION READ ONLY")
        db.exec_driver_sql(f"SET LOCAL statement_timeout = '{timeout_seconds}s'")
    elif db.dialect.name == "sqlite":
        db.exec_driver_sql("PRAGMA query_only=ON")


def _build_statement(source: SourceSettings, cursor: date | None) -> sa.Executable:
    assert source.query is not None
    # Colons are escaped, since they would start bind parameters. The newline ends a last comment.
    query = sa.text(source.query.strip().removesuffix(";").replace(":", r"\:") + "\n")
    if source.updated_column is None:
        return query
    statement = sa.select(sa.text("*")).select_from(query.columns().subquery("source_rows"))
    if cursor is None:
        return statement
    updated_at = sa.column(source.updated_column, sa.Date)
    window_start = cursor - timedelta(days=source.overlap_days)
    return statement.where(sa.or_(updated_at >= window_start, updated_at.is_(None)))
