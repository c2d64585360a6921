"""Looking for damage in a SQLite file. It needs no server, and a running one does not mind."""

import sqlite3
from contextlib import closing
from pathlib import Path

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def find_damage(database: Path) -> str | None:
    """Reads the whole file. Returns what is wrong and what to do, or None if it is sound."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
            [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        verdict = str(error)
    return None if verdict == "ok" else advice(database, verdict.splitlines()[-1])


def is_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE


def advice(database: Path, symptom: str) -> str:
    return (
        f"{database} is damaged ({symptom}); stop the server, and restore a backup, salvage the "
        "file with sqlite3's .recover, or move it away to start afresh"
    )
