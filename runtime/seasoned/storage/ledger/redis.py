"""The ledger on Redis 7.0 or later, shared by the processes of many machines.

Each method is one run of the script in lua/, on keys that share the queue's hash tag. The journal
is a stream. A write leaves a receipt, so one that the client sends again takes effect once. Writes
are as durable as the server makes them, which takes `appendonly yes` and `appendfsync always`.
"""

import json
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast, get_args
from uuid import uuid4

from seasoned.core.errors import OutageError
from seasoned.core.records import AdminCommand, Event, Result, Role, Status, Task, Usage
from seasoned.core.settings import LedgerLimits
from seasoned.storage.ledger import common
from seasoned.storage.ledger.base import (
    Claim,
    Commit,
    ConditionalWrite,
    Summary,
    TaskPage,
    TtlEntry,
)
from seasoned.storage.ledger.redis_server import RedisServer
from seasoned.storage.ledger.rows import (
    PAGE,
    DocumentRow,
    EventRow,
    QueueRow,
    Row,
    TaskRow,
    TtlRow,
    row_of,
)

COPY_SECONDS = 120
"""How long a dump's copy of a queue outlasts its last read."""

_HASHED_ROWS: dict[str, type[Row]] = {"task": TaskRow, "document": DocumentRow, "ttl": TtlRow}


class RedisLedger:
    def __init__(self, url: str, limits: LedgerLimits = LedgerLimits()) -> None:  # noqa: B008
        self._server = RedisServer(url, limits)
        self._call, self._call_if_room = self._server.call, self._server.call_if_room
        self._limits = limits

    async def submit(self, queue: str, tasks: Sequence[Task]) -> list[str]:
        stored = [_identity(it) | {"body": common.encode(it)} for it in common.distinct(tasks)]
        return list(await self._call_if_room(queue, "submit", stored))

    async def conflicts(self, queue: str, tasks: Sequence[Task]) -> list[str]:
        return list(await self._call(queue, "conflicts", [_identity(task) for task in tasks]))

    async def claim(self, queue: str, limit: int, seconds: float) -> list[Claim]:
        async def claiming() -> list[Claim]:
            rows = await self._call(queue, "claim", limit, seconds, common.LAPSED)
            return [Claim(common.decode_task(body), *numbers) for body, *numbers in rows]

        return await common.claim_or_hand_back(claiming(), lambda it: self.release(queue, it))

    async def renew(self, queue: str, claims: Sequence[Claim], seconds: float) -> list[bool]:
        if not claims:
            return []
        renewed = await self._call(queue, "renew", [_lease(claim) for claim in claims], seconds)
        return [bool(held) for held in renewed]

    async def commit(self, queue: str, commits: Sequence[Commit]) -> list[int | None]:
        stored = [common.encode_commit(commit)._asdict() for commit in commits]
        return list(await self._call(queue, "commit", stored))

    async def fail(self, queue: str, claim: Claim, error: str, delay: float) -> None:
        await self._call(queue, "fail", _lease(claim), json.dumps(error), delay)

    async def release(self, queue: str, claims: Sequence[Claim]) -> None:
        await self._call(queue, "release", [_lease(claim) for claim in claims])

    async def retry(self, queue: str, ids: Sequence[str]) -> list[str]:
        return list(await self._call(queue, "retry", list(dict.fromkeys(ids))))

    async def withdraw(self, queue: str, ids: Sequence[str]) -> None:
        await self._call(queue, "withdraw", list(ids))

    async def cancel(self, queue: str, ids: Sequence[str]) -> list[str]:
        return list(await self._call(queue, "cancel", list(ids)))

    async def unanswered(self, queue: str, start: str | None, limit: int) -> TaskPage:
        rows, cursor = await self._call(queue, "unanswered", start or "0", _page_size(limit))
        tasks = [(place / 1e6, common.decode_task(body)) for place, body in rows]
        return TaskPage(tasks, None if cursor == "0" else cursor)

    async def erase_unanswered(self, queue: str, fence: int, results: Sequence[Result]) -> None:
        by_id = [(result.id, common.encode(result)) for result in results]
        await self._call(queue, "erase_unanswered", fence, by_id)

    async def waited(self, queue: str) -> float:
        return int(await self._call(queue, "waited")) / 1e6

    async def unfinished(self, queue: str) -> list[str]:
        return list(await self._call(queue, "unfinished"))

    async def results(self, queue: str, ids: Sequence[str]) -> dict[str, Result]:
        rows = await self._call(queue, "results", list(ids))
        return {task_id: common.decode_result(*row) for task_id, row in rows}

    async def finished(
        self, queue: str, after: int, limit: int, only_errors: bool = False
    ) -> list[tuple[int, Result]]:
        rows = await self._call(queue, "finished", after, _page_size(limit), only_errors)
        return [(cursor, common.decode_result(*row)) for cursor, row in rows]

    async def counts(self, queue: str) -> dict[Status, int]:
        return dict.fromkeys(get_args(Status), 0) | dict(await self._call(queue, "counts"))

    async def head(self, queue: str) -> int:
        return int(await self._call(queue, "head"))

    async def events(self, queue: str, after: int, limit: int) -> list[tuple[int, Event]]:
        rows = await self._call(queue, "events", after, _page_size(limit))
        return [(position, common.decode_event(body)) for position, body in rows]

    async def journal_fill(self, queue: str) -> float:
        events, size = await self._call(queue, "journal_size")
        return common.journal_fill(events, size, self._limits)

    async def append(self, queue: str, event: Event) -> int:
        call = self._call if isinstance(event, AdminCommand) else self._call_if_room
        return int(await call(queue, "append", common.encode(event)))

    async def write_if(self, queue: str, writes: Sequence[ConditionalWrite]) -> list[int | None]:
        stored = [_stored(write) for write in writes]
        return list(await self._call_if_room(queue, "write_if", stored))

    async def ttl_entries(self, queue: str, keys: Sequence[str]) -> dict[str, TtlEntry]:
        rows = await self._call(queue, "ttl_entries", list(keys))
        return {key: TtlEntry(body, position) for key, body, position in rows}

    async def scan_ttl_entries(
        self, queue: str, prefix: str, after: str, limit: int
    ) -> dict[str, str]:
        low, high = _between(prefix)
        low = f"({after}" if after >= prefix else low
        return dict(await self._call(queue, "scan_ttl_entries", low, high, _page_size(limit)))

    async def take_ttl_entry(self, queue: str, prefix: str) -> str | None:
        return cast(str | None, await self._call(queue, "take_ttl_entry", *_between(prefix)))

    async def discard_ttl_entries(self, queue: str, prefix: str) -> None:
        await self._call(queue, "discard_ttl_entries", *_between(prefix))

    async def overwrite(
        self, queue: str, fence: int, events: Mapping[int, Event], results: Sequence[Result]
    ) -> None:
        by_position = {str(position): common.encode(event) for position, event in events.items()}
        by_id = [(result.id, common.encode(result)) for result in results]
        await self._call(queue, "overwrite", fence, by_position, by_id)

    async def trim(self, queue: str, fence: int, through: int) -> None:
        await self._call(queue, "trim", fence, through)

    async def skip_to(self, queue: str, fence: int, position: int) -> None:
        await self._call(queue, "skip_to", fence, position)

    async def lead(self, queue: str, holder: str, seconds: float) -> int | None:
        return cast(int | None, await self._call(queue, "lead", holder, seconds))

    async def resign(self, queue: str, fence: int) -> None:
        await self._call(queue, "resign", fence)

    async def publish(
        self, queue: str, fence: int, documents: Mapping[str, str], events: Sequence[Event] = ()
    ) -> int:
        stored = [common.encode(event) for event in events]
        return int(await self._call(queue, "publish", fence, dict(documents), stored))

    async def put_document(self, queue: str, name: str, body: str) -> None:
        await self._call(queue, "put_document", name, body)

    async def documents(self, queue: str, names: Sequence[str]) -> dict[str, str]:
        return dict(await self._call(queue, "documents", list(names)))

    async def charge(self, queue: str, usage: Mapping[Role, Usage]) -> dict[Role, Usage]:
        amounts = {f"{role} {name}": count for role in usage for name, count in usage[role]}
        return _usage(await self._call(queue, "charge", amounts))

    async def queues(self) -> list[str]:
        return await self._server.queues()

    async def summaries(self, queues: Sequence[str]) -> dict[str, Summary]:
        found = map(Summary._make, await self._server.summaries(queues))
        return dict(zip(queues, found, strict=True))

    async def drop(self, queue: str) -> None:
        await self._call(queue, "drop")

    async def dump(self, queue: str) -> AsyncGenerator[list[Row], None]:
        """Redis has no long transactions, so this reads a copy of the queue that it makes there."""
        suffix = f":copy-{uuid4().hex}"
        on_copy = partial(self._server.call, queue, suffix=suffix)

        async def read(name: str, *arguments: object) -> Any:
            reply = await on_copy(name, *arguments)
            if not await on_copy("keep_copies", COPY_SECONDS):
                raise OutageError(f"Redis no longer has the copy of {queue!r} that was being read.")
            return reply

        try:
            if not await self._call(queue, "copy_keys", suffix, COPY_SECONDS):
                return
            serial, head = await read("keep_copies", COPY_SECONDS)
            counts, usage = dict(await read("counts")), _usage(await read("charge", {}))
            yield [QueueRow(name=queue, serial=serial, head=head, counts=counts, usage=usage)]
            position = 0
            while events := await read("events", position, PAGE):
                position = events[-1][0]
                yield [row_of(EventRow, values) for values in events]
            for kind, shape in _HASHED_ROWS.items():
                cursor = None
                while cursor != "0":
                    page, cursor = await read("dump", kind, cursor or "0", PAGE)
                    if page:
                        yield [row_of(shape, values) for values in page]
        finally:
            with suppress(OutageError):  # They then expire.
                await on_copy("keep_copies", 0)

    async def load(self, queue: str, rows: Sequence[Row]) -> None:
        await self._call_if_room(queue, "load", [row.model_dump(exclude_none=True) for row in rows])

    async def purge(self, seconds: float) -> None:
        """The server's files are its operator's to rewrite."""

    async def close(self) -> None:
        await self._server.close()


def _usage(fields: list[Any]) -> dict[Role, Usage]:
    totals: dict[Role, dict[str, int]] = defaultdict(dict)
    for field, total in zip(fields[::2], fields[1::2], strict=True):
        role, name = field.split()
        totals[role][name] = int(total)
    return {role: Usage(**counters) for role, counters in totals.items()}


def _identity(task: Task) -> dict[str, str]:
    return {"id": task.id, "fingerprint": task.fingerprint}


def _lease(claim: Claim) -> dict[str, str | int]:
    return {"id": claim.task.id, "token": claim.token}


def _stored(write: ConditionalWrite) -> dict[str, object]:
    """Lua reads false more easily than null."""
    result = write.result
    return {
        "event": common.encode(write.event) if write.event else False,
        "ttl_entries": dict(write.ttl_entries),
        "expected": {key: body is not None and body for key, body in write.expected.items()},
        "result": (result.id, result.status, common.encode(result)) if result else False,
    }


def _between(prefix: str) -> tuple[str, str]:
    return f"[{prefix}", f"({prefix}{common.PAST_ANY_KEY}"


def _page_size(limit: int) -> int:
    """Cap a limit, since Lua's numbers are floats and Redis rejects a very large one."""
    return max(0, min(limit, 2**31))
