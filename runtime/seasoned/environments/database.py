"""Runs untrusted queries on a SQLite file: reading only, and within limits. All of it blocks."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from seasoned.errors import OutageError
from seasoned.records import Record

Row = tuple[int | float | str | bytes | None, ...]

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_FAULTS_OF_THE_FILE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOTADB,
}


class QueryError(Exception):
    """The query is at fault. A fault of the file is an OutageError."""


class QueryLimits(Record):
    query_seconds: PositiveFloat = 5.0
    max_rows: PositiveInt = 100_000
    max_bytes: Annotated[int, Field(ge=10_000, le=1_000_000_000)] = 10_000_000
    """Of any one value, and of all the text and blobs in a result."""


@dataclass(frozen=True)
class Rows:
    columns: tuple[str, ...]
    rows: list[Row]


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection, for the project's own statements."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="backslashreplace")
            yield connection
    except sqlite3.Error as error:
        raise OutageError(f"Cannot read the database {path}: {error}.") from error


def run(path: Path, query: str, limits: QueryLimits, first: int | None = None) -> Rows:
    """The query's result, or only its `first` rows."""
    with connect(path) as connection, _guarded(connection, limits):
        cursor = connection.execute(query)
        if cursor.description is None:
            raise QueryError("there is no SELECT statement")
        rows: list[Row] = []
        size = 0
        for row in islice(cursor, first):
            rows.append(row)
            size += sum(len(value) for value in row if isinstance(value, str | bytes))
            if len(rows) > limits.max_rows:
                raise QueryError(f"it returns over {limits.max_rows:,} rows")
            if size > limits.max_bytes:
                raise QueryError(f"it returns over {limits.max_bytes:,} bytes")
        return Rows(tuple(column[0] for column in cursor.description), rows)


def check_compiles(connection: sqlite3.Connection, query: str, limits: QueryLimits) -> None:
    with _guarded(connection, limits):
        opcodes = {step[1] for step in connection.execute(f"EXPLAIN {query}")}
    if "ResultRow" not in opcodes:
        raise QueryError("there is no SELECT statement")


@contextmanager
def _guarded(connection: sqlite3.Connection, limits: QueryLimits) -> Iterator[None]:
    deadline = time.monotonic() + limits.query_seconds
    connection.set_authorizer(_authorize)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.max_bytes)
    try:
        yield
    except (sqlite3.Error, UnicodeError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _FAULTS_OF_THE_FILE:
            raise
        if code == sqlite3.SQLITE_INTERRUPT:
            raise QueryError(f"it ran for over {limits.query_seconds:g} seconds") from error
        raise QueryError(str(error).removesuffix(".")) from error


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    # SQLite asks for these two itself, on opening json_each or a full-text table. Neither writes.
    internal = (action, subject) in {
        (sqlite3.SQLITE_UPDATE, "sqlite_master"),
        (sqlite3.SQLITE_PRAGMA, "data_version"),
    }
    return sqlite3.SQLITE_OK if internal or action in _READING else sqlite3.SQLITE_DENY
