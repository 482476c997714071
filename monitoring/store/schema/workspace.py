"""The table that binds a database to its workspace."""

import sqlalchemy as sa

from monitoring.store.schema.base import metadata

identity_table = sa.Table("pairing", metadata, sa.Column("workspace", sa.Text, primary_key=True))
