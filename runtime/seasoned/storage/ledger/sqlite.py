"""The ledger in one SQLite file, shared by the processes of one machine.

Writes queue for the file's one write lock and are synced before they return. Reads have their own
connection, so they wait for no writer, and polling an idle queue neither locks nor syncs.
"""

import json
import sqlite3
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from seasoned.core.records import Event, Role, Usage
from seasoned.core.settings import LedgerLimits
from seasoned.storage.ledger.base import Claim, Ledger, Summary
from seasoned.storage.ledger.common import claim_or_hand_back
from seasoned.storage.ledger.rows import Row
from seasoned.storage.ledger.sqlite_file import SqliteFile
from seasoned.storage.ledger.sqlite_purge import SqlitePurge
from seasoned.storage.ledger.sqlite_queue import SqliteQueue

T = TypeVar("T")

_READS = {
    *("conflicts", "waited", "unfinished", "unanswered", "results", "finished", "counts"),
    *("head", "events", "journal_fill", "ttl_entries", "scan_ttl_entries", "documents"),
}
# These touch only a few rows, and every task or proxied call makes some of them.
_BRIEF = {
    *("waited", "counts", "head", "journal_fill", "ttl_entries", "documents"),
    *("commit", "write_if", "take_ttl_entry", "lead", "publish"),
}

_SUMMARIES = """
SELECT name, json_extract(state, '$.serial'), json_extract(state, '$.head'),
    json_extract(state, '$.counts.queued'), json_extract(state, '$.counts.running'),
    (SELECT sum(value) FROM json_each(state, '$.counts'))
FROM lanes WHERE name IN (SELECT value FROM json_each(?))
"""


class SqliteLedger:
    def __init__(self, path: Path, limits: LedgerLimits = LedgerLimits()) -> None:  # noqa: B008
        self._path, self._limits = path, limits
        self._reader = SqliteFile(path, "DEFERRED")
        self._writer = SqliteFile(path, "IMMEDIATE")
        self._purge, self._has_written = SqlitePurge(path), False

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        """Any other ledger method is `SqliteQueue`'s of that name, run in one transaction."""
        if name.startswith("_") or not hasattr(Ledger, name):
            raise AttributeError(name)
        method, run = getattr(SqliteQueue, name), self._read if name in _READS else self._write
        return lambda queue, *given, **named: run(
            queue, lambda it: method(it, *given, **named), name in _BRIEF
        )

    async def events(self, queue: str, after: int, limit: int) -> list[tuple[int, Event]]:
        return await self._read(queue, lambda it: it.events(after, limit), brief=limit == 1)

    async def claim(self, queue: str, limit: int, seconds: float) -> list[Claim]:
        if not await self._read(queue, SqliteQueue.anything_due, brief=True):
            return []
        return await claim_or_hand_back(
            self._write(queue, lambda it: it.claim(limit, seconds), brief=True),
            lambda claims: self.release(queue, claims),
        )

    async def renew(self, queue: str, claims: Sequence[Claim], seconds: float) -> list[bool]:
        if not claims:
            return []
        return await self._write(queue, lambda it: [it.renew(claim, seconds) for claim in claims])

    async def charge(self, queue: str, usage: Mapping[Role, Usage]) -> dict[Role, Usage]:
        run = self._write if usage else self._read
        return await run(queue, lambda it: it.charge(usage), brief=True)

    async def queues(self) -> list[str]:
        return await self._reader.transact(
            lambda db: sorted(name for (name,) in db.execute("SELECT name FROM lanes"))
        )

    async def summaries(self, queues: Sequence[str]) -> dict[str, Summary]:
        names = json.dumps(list(queues))
        rows = await self._reader.transact(
            lambda db: db.execute(_SUMMARIES, [names]).fetchall(), brief=True
        )
        return dict.fromkeys(queues, Summary()) | {row[0]: Summary._make(row[1:]) for row in rows}

    def dump(self, queue: str) -> AsyncGenerator[list[Row], None]:
        reader = SqliteFile(self._path, "DEFERRED")
        return reader.stream(lambda db: SqliteQueue(db, queue, self._limits).dump())

    async def purge(self, seconds: float) -> None:
        self._purge.request(seconds)

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()
        await self._purge.finish()

    async def _read(self, queue: str, work: Callable[[SqliteQueue], T], brief: bool = False) -> T:
        return await self._reader.transact(
            lambda db: work(SqliteQueue(db, queue, self._limits)), brief
        )

    async def _write(self, queue: str, work: Callable[[SqliteQueue], T], brief: bool = False) -> T:
        def work_and_save(db: sqlite3.Connection) -> T:
            opened = SqliteQueue(db, queue, self._limits)
            outcome = work(opened)
            opened.save()
            return outcome

        outcome = await self._writer.transact(work_and_save, brief)
        if not self._has_written:
            self._has_written = True
            self._purge.schedule(0)  # One that a killed process left undone.
        return outcome
