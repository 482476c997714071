"""Schema operations for Alembic revisions. Released revisions call them, so keep them stable."""

import re

import sqlalchemy as sa
from alembic import op

from monitoring.store.schema.base import build_enum_condition


def widen_enum_check(table_name: str, column_name: str, *new_values: str) -> None:
    """Add `new_values` to those that the CHECK on `table_name`.`column_name` allows."""
    name = f"ck_{table_name}_{column_name}"
    values = [*_get_allowed_values(op.get_bind(), table_name, column_name), *new_values]
    with op.batch_alter_table(table_name) as table:
        table.drop_constraint(op.f(name), type_="check")
        table.create_check_constraint(op.f(name), build_enum_condition(column_name, values))


def _get_allowed_values(db: sa.Connection, table_name: str, column_name: str) -> list[str]:
    """Return the string literals in the database's CHECK on `table_name`.`column_name`."""
    checks = sa.inspect(db).get_check_constraints(table_name)
    condition_by_name = {check["name"]: check["sqltext"] for check in checks}
    return re.findall(r"'([^']*)'", condition_by_name[f"ck_{table_name}_{column_name}"])
