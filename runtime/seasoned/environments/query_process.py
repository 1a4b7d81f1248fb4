"""The process that runs untrusted queries, one at a time, until its standard input closes.

SQLite cannot be interrupted inside a function such as LIKE, and its heap limit covers a whole
process, so only a process of its own can hold a query to its time and memory. This file runs as a
script and imports only the standard library.
"""

import marshal
import signal
import sqlite3
import sys
from contextlib import closing
from itertools import islice
from typing import IO, Any

HEAP_BYTES = 256_000_000

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
# SQLite asks for these itself, on opening json_each or a full-text table. Neither writes.
_INTERNAL = {(sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version")}
_FAULTS_OF_THE_FILE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOTADB,
}
_NUMBER_BYTES = 8


def send(pipe: IO[bytes], message: object) -> None:
    # As one value, which the other end takes in one read.
    marshal.dump(marshal.dumps(message), pipe)  # type: ignore[arg-type]
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    return marshal.loads(marshal.load(pipe))


def open_read_only(uri: str, wait_seconds: float) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{uri}?mode=ro", uri=True, timeout=wait_seconds)
    connection.text_factory = lambda raw: raw.decode(errors="backslashreplace")
    return connection


def authorize(action: int, subject: str | None, detail: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_FUNCTION:
        allowed = detail not in _UNSAFE_FUNCTIONS
    else:
        allowed = action in _READING or (action, subject) in _INTERNAL
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def is_fault_of_the_file(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _FAULTS_OF_THE_FILE


def _answer(
    uri: str, query: str, first: int | None, query_seconds: float, max_rows: int, max_bytes: int
) -> tuple[str, object]:
    """One of ("rows", (columns, rows)), ("query", its fault) and ("file", its fault)."""
    # The alarm's default action ends the process, wherever SQLite is.
    signal.setitimer(signal.ITIMER_REAL, query_seconds)
    try:
        # A locked file must show as the file's fault before the query's time is up.
        with closing(open_read_only(uri, wait_seconds=query_seconds / 2)) as connection:
            connection.execute(f"PRAGMA hard_heap_limit = {HEAP_BYTES}")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max_bytes)
            connection.set_authorizer(authorize)
            cursor = connection.execute(query)
            if cursor.description is None:
                return "query", "there is no SELECT statement"
            rows, size = [], 0
            for row in islice(cursor, first):
                rows.append(row)
                size += sum(
                    len(value) if isinstance(value, str | bytes) else _NUMBER_BYTES for value in row
                )
                if len(rows) > max_rows:
                    return "query", f"it returns over {max_rows:,} rows"
                if size > max_bytes:
                    return "query", f"it returns over {max_bytes:,} bytes"
            return "rows", (tuple(column[0] for column in cursor.description), rows)
    except MemoryError:
        return "query", f"it needs over {HEAP_BYTES:,} bytes of memory"
    except (sqlite3.Error, ValueError) as error:
        return "file" if is_fault_of_the_file(error) else "query", str(error).removesuffix(".")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _serve() -> None:
    fatal = {signal.SIGALRM, signal.SIGINT, signal.SIGPIPE}
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
    for number in fatal:
        signal.signal(number, signal.SIG_DFL)
    while True:
        try:
            request = receive(sys.stdin.buffer)
        except EOFError:
            return
        send(sys.stdout.buffer, _answer(**request))


if __name__ == "__main__":
    _serve()
