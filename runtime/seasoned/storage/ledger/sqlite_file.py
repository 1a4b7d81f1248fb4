"""The ledger's SQLite file: its schema, and transactions that never make the event loop wait."""

import asyncio
import sqlite3
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from seasoned.core.errors import HaltError, InputError, OutageError, SeasonedError
from seasoned.core.records import FORMAT_VERSION
from seasoned.storage.ledger.common import not_unicode, wrong_format

T = TypeVar("T")

BUSY_SECONDS = 30

FORMAT_1 = """
CREATE TABLE IF NOT EXISTS lanes (name TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS tasks (
    lane TEXT NOT NULL,
    id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    place INTEGER NOT NULL,  -- in the order of submission
    status TEXT NOT NULL,
    due REAL,                -- when its lease or delay ends; 0 if claimable, NULL if finished
    token INTEGER,           -- of the current claim
    cursor INTEGER,          -- in the order of finishing
    deliveries INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    lapses INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    task TEXT,               -- kept for as long as it may run again
    result TEXT,
    PRIMARY KEY (lane, id)
);
CREATE INDEX IF NOT EXISTS unfinished ON tasks (lane, due, place) WHERE due IS NOT NULL;
CREATE INDEX IF NOT EXISTS finished ON tasks (lane, cursor) WHERE cursor IS NOT NULL;
CREATE INDEX IF NOT EXISTS errors ON tasks (lane, cursor) WHERE status = 'error';
CREATE TABLE IF NOT EXISTS events (
    lane TEXT NOT NULL, position INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (lane, position)
);
CREATE TABLE IF NOT EXISTS documents (
    lane TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (lane, name)
);
CREATE TABLE IF NOT EXISTS slips (
    lane TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    position INTEGER NOT NULL,
    expires REAL NOT NULL,
    PRIMARY KEY (lane, key)
);
CREATE INDEX IF NOT EXISTS expiring ON slips (lane, expires);
"""

FORMAT_2 = """
CREATE INDEX IF NOT EXISTS unanswered ON tasks (lane, id) WHERE task IS NOT NULL;
UPDATE lanes SET state = json_set(
    state,
    '$.journal_bytes',
    (SELECT coalesce(sum(length(body)), 0) FROM events WHERE lane = lanes.name)
);
"""

MIGRATIONS = (FORMAT_1, FORMAT_2)
"""Each makes its format from the one before. Processes may race, so each can be run twice."""


class SqliteFile:
    """One connection, with a thread of its own for whatever may take long.

    No transaction depends on its caller after an `await`, so a cancelled caller leaves it either
    undone or whole, and a blocked event loop never holds the file's lock.
    """

    def __init__(self, path: Path, lock: Literal["DEFERRED", "IMMEDIATE"]) -> None:
        self._path = path.absolute()
        self._lock = lock
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="ledger")
        self._db: sqlite3.Connection | None = None
        self._jobs: set[Future[Any]] = set()
        """While the thread has any, the connection is the thread's."""
        self._calling = threading.RLock()

    async def transact(self, work: Callable[[sqlite3.Connection], T], brief: bool = False) -> T:
        """`brief` work runs on the event loop if it can begin at once. Only its sync does not.

        On the thread, each statement has to win the GIL back, which takes up to 5 ms under load.
        """
        await asyncio.sleep(0)  # So a loop of brief calls lets other tasks run.
        ending: asyncio.Future[T]
        with self._calling, self._explained():
            if brief and (db := self._db) and not self._jobs and self._begin_at_once(db):
                try:
                    outcome = work(db)
                    if self._lock == "DEFERRED":
                        db.rollback()
                        return outcome
                    ending = asyncio.shield(self._submit(self._commit, db, outcome))
                except BaseException:
                    db.rollback()
                    raise
            else:
                ending = self._submit(self._transact, work)
        return await ending

    async def stream(
        self, work: Callable[[sqlite3.Connection], Iterator[T]]
    ) -> AsyncGenerator[T, None]:
        """Yield from one long transaction, and then close. Nothing else may use this object."""

        def items() -> Generator[T, None, None]:
            with self._transaction() as db:
                yield from work(db)

        steps = items()
        try:
            while item := await asyncio.wrap_future(self._thread.submit(next, steps, None)):
                yield item
        finally:
            self._thread.submit(steps.close)
            self._thread.submit(self._close)
            await asyncio.to_thread(self._thread.shutdown)

    async def close(self) -> None:
        await self._submit(self._close)

    def _submit(self, job: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        with self._calling:
            self._jobs.add(future := self._thread.submit(job, *arguments))
        future.add_done_callback(self._jobs.discard)
        return asyncio.wrap_future(future)

    def _begin_at_once(self, db: sqlite3.Connection) -> bool:
        """False if this would write, and another process is writing."""
        if self._lock == "DEFERRED":
            db.execute("BEGIN")
            return True
        db.execute("PRAGMA busy_timeout = 0")
        try:
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY:
                raise
        finally:
            db.execute(f"PRAGMA busy_timeout = {int(1000 * BUSY_SECONDS)}")
        return db.in_transaction

    def _commit(self, db: sqlite3.Connection, outcome: T) -> T:
        with self._explained(), db:
            return outcome

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._transaction() as db:
            return work(db)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explained():
            self._db = self._db or _connect(self._path)
            with self._db:
                self._db.execute(f"BEGIN {self._lock}")
                yield self._db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise not_unicode() from error
        except (sqlite3.DatabaseError, OSError) as error:
            raise _explain(self._path, error) from error

    def _close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None


def _code(error: BaseException) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


# SQLite does not wait for its lock when processes race to switch a new file to WAL.
@retry(
    retry=retry_if_exception(lambda error: _code(error) == sqlite3.SQLITE_BUSY),
    wait=wait_random(0, 0.05),
    stop=stop_after_delay(BUSY_SECONDS),
    reraise=True,
)
def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        version, tables = db.execute(
            "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        ).fetchone()
        if tables and version < 1:
            raise InputError(f"{path} is some other program's database: choose another --home.")
        if version > FORMAT_VERSION:
            raise wrong_format(str(path), version)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        # One large trim would otherwise leave the WAL at that size for good.
        db.execute(f"PRAGMA journal_size_limit = {4 * 2**20}")
        if version < FORMAT_VERSION:
            steps = "".join(MIGRATIONS[version:])
            db.executescript(
                f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )
    except BaseException:
        db.close()
        raise
    return db


def _explain(path: Path, error: Exception) -> SeasonedError:
    if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return HaltError(
            f"The ledger at {path} is damaged ({error}): restore a backup or choose another --home."
        )
    return OutageError(f"The ledger at {path} cannot be used: {error}.")
