"""A temporary database, for sorting and grouping more records than memory should hold."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from seasoned.core.errors import OutageError


def open_scratch(schema: str) -> sqlite3.Connection:
    """SQLite unlinks its file on opening it, so nothing is left even if the process is killed."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; {schema}")
    return database


def scratch_error(error: sqlite3.OperationalError) -> OutageError:
    return OutageError(f"Cannot write a temporary file ({error}): free some disk, or set TMPDIR.")


@contextmanager
def scratch_database(schema: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(open_scratch(schema)) as database:
            yield database
    except sqlite3.OperationalError as error:
        raise scratch_error(error) from error
