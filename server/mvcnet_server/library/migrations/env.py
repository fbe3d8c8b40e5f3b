"""Alembic's entry: it runs the migrations on the connection that `database.py` has locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
