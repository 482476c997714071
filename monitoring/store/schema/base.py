"""The metadata and column helpers that every table declaration shares."""

from collections.abc import Iterable

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)


def make_id_column() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True, autoincrement=False)


def make_enum_check(column_name: str, values: Iterable[str]) -> sa.CheckConstraint:
    """Return a CHECK that limits a column to `values`.

    A new value needs a revision that calls `migration_operations.widen_enum_check`.
    """
    return sa.CheckConstraint(build_enum_condition(column_name, values), name=column_name)


def build_enum_condition(column_name: str, values: Iterable[str]) -> sa.ColumnElement[bool]:
    # OR, because SQLite evaluates IN several times more slowly in a CHECK.
    return sa.or_(*(sa.column(column_name, sa.Text) == str(value) for value in values))


def make_minimum_check(column_name: str, minimum: int) -> sa.CheckConstraint:
    return sa.CheckConstraint(sa.column(column_name) >= minimum, name=column_name)
