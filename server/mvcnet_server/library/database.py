"""Connects to SQLite or PostgreSQL, and brings the tables up to date."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from mvcnet.errors import Code, missing_extra, refusal
from mvcnet_server.library.tables import REVISION
from mvcnet_server.settings import Settings
from mvcnet_server.telemetry import log

_MIGRATION_LOCK = 0x6D76636E6574
_WAIT_SECONDS = 30


class Database:
    """The library's database, with its tables up to date."""

    def __init__(self, settings: Settings) -> None:
        self._engine = _create_engine(settings)
        self.kind = self._engine.dialect.name
        self._migrate()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Commit the block's work or none of it. A database's failure becomes a refusal."""
        with self._refusing_failures(), self._engine.begin() as connection:
            yield connection

    def read_number(self, sql: str) -> int:
        """Run a query for one number on the driver itself, in a third of a transaction's time."""
        with (
            self._refusing_failures(),
            closing(self._engine.raw_connection()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            cursor.execute(sql)
            ((number,),) = cursor.fetchall()
            return int(number)

    @contextmanager
    def _refusing_failures(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, PoolTimeout, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = getattr(error, "orig", error)
            reason = getattr(cause, "sqlite_errorname", type(cause).__name__)
            log("database failure", error, reason=reason)
            raise refusal(
                Code.STORAGE_UNAVAILABLE,
                f"The library's database is unreachable, full or busy ({reason}). Nothing stored "
                "before is lost. Try again once it is mended.",
            ) from None

    def _migrate(self) -> None:
        with self.transaction() as connection:
            # Replicas that start together take turns, and the later ones find nothing to do.
            if self.kind == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            else:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            current = sa.text("SELECT version_num FROM alembic_version")
            is_known = sa.inspect(connection).has_table("alembic_version")
            if is_known and connection.scalar(current) == REVISION:
                return
            from alembic import command, config, util

            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option(
                "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
            )
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise refusal(
                    Code.INVALID_SETTINGS, "A later release wrote this library. Upgrade mvcnet."
                ) from error
            log("library migrated", revision=REVISION)

    def close(self) -> None:
        """Close the connections."""
        self._engine.dispose()


def _create_engine(settings: Settings) -> sa.Engine:
    pool: dict[str, Any] = {"hide_parameters": True, "max_overflow": settings.max_requests}
    if settings.database_url is None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not settings.library_file.exists():
            settings.library_file.touch(mode=0o600)
        url = sa.URL.create("sqlite", database=str(settings.library_file))
        engine = sa.create_engine(url, connect_args={"timeout": _WAIT_SECONDS}, **pool)
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
        if url.get_backend_name() not in ("postgres", "postgresql"):
            raise ValueError
    except ArgumentError, ValueError:
        raise refusal(
            Code.INVALID_SETTINGS, "The database URL must be postgresql://USER:PASSWORD@HOST/NAME."
        ) from None
    try:
        url = url.set(drivername="postgresql+psycopg")
        return sa.create_engine(
            url, pool_pre_ping=True, connect_args={"connect_timeout": 5}, **pool
        )
    except ModuleNotFoundError as error:
        raise missing_extra(error, "cpu,postgres") from error


def _prepare_sqlite(connection: Any, _: object) -> None:
    # A rollback journal is deleted at each commit; a write-ahead log would keep erased bytes.
    for pragma in ("journal_mode=DELETE", "secure_delete=ON", "synchronous=EXTRA"):
        connection.execute(f"PRAGMA {pragma}")
    # SQLite's own lower() knows only ASCII.
    connection.create_function("lower", 1, lambda text: text and text.lower())
