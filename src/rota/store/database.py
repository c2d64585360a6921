"""Opening the database, and bringing it up to this release's schema."""

import sqlite3
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError

from rota.model.errors import RotaError


def open_database(path: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(path)))

    @event.listens_for(engine, "connect")
    def make_durable(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # or the driver would commit a migration halfway
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    try:
        _migrate(engine)
    except CommandError:
        raise RotaError(f"{path} was written by a newer rota; upgrade this one") from None
    except DBAPIError as error:
        raise RotaError(
            f"cannot open {path} ({error.orig}); restore a copy, or move it away to start afresh"
        ) from None
    return engine


def _migrate(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", "rota.store:migrations")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
