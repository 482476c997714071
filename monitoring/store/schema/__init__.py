"""Table declarations, with one module for each area. The queries are in the parent package.

Modules are discovered, so backups, `db move` and migrations include a new one with no other edit.
"""

import pkgutil
from importlib import import_module

import sqlalchemy as sa

from monitoring.store.schema.base import metadata


def load_all_tables() -> list[sa.Table]:
    """Import every schema module, and return all tables in foreign key dependency order."""
    for module_info in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module_info.name}")
    return metadata.sorted_tables
