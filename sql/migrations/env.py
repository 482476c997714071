"""Alembic's entry point. Riskwatch runs it inside a transaction that holds the writer's lock."""

from alembic import context

context.configure(
    **context.config.attributes,
    transactional_ddl=True,
    render_as_batch=True,  # SQLite alters a table by rebuilding it
)
context.run_migrations()
