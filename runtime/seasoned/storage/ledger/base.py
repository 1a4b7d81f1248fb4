"""The ledger's four interfaces: a task queue, a journal, a key-value store and leases.

Everything is stored under a queue's name, and queues never mix. A namespace learns from the queue
of its own name, and each evaluation has a queue of its own. (The stored format's word for a queue
is `lane`, and for a TTL entry `slip`.) Every method is atomic, is durable when it returns, may be
called from many processes at once, and raises OutageError if the ledger cannot be reached or
written. Time is the ledger's own.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from seasoned.core.records import Episode, Event, Result, Role, Status, Task, Usage
from seasoned.storage.ledger.rows import Row

TtlEntries = Mapping[str, tuple[str, float]]
"""By key, the body and the seconds that it lasts."""


@dataclass(frozen=True)
class Claim:
    task: Task
    token: int
    """Fences the lease: no two claims in a queue ever share one."""
    deliveries: int
    """How often the task has been claimed, this time included and released claims not."""
    lapses: int
    """How many earlier leases expired, which means that a worker died or stalled."""


@dataclass(frozen=True)
class Commit:
    claim: Claim
    result: Result
    episodes: Sequence[Episode]


@dataclass(frozen=True)
class TaskPage:
    tasks: list[tuple[float, Task]]
    """Each with the time of its submission."""
    next: str | None
    """Pass it as `start` for the following page; None after the last."""


@dataclass(frozen=True)
class TtlEntry:
    """A small keyed text that expires. Keys are printable ASCII."""

    body: str
    position: int
    """The journal's head just after the entry was written."""


@dataclass(frozen=True)
class ConditionalWrite:
    """An atomic write that takes effect only if some TTL entries are unchanged."""

    event: Event | None = None
    ttl_entries: TtlEntries = field(default_factory=dict)
    expected: Mapping[str, str | None] = field(default_factory=dict)
    """The bodies that these TTL entries must still have. None means that it must not exist."""
    result: Result | None = None
    """Replaces its task's committed result and status, unless that ended in `error`."""


class Summary(NamedTuple):
    """Where a queue stands. The defaults are those of a queue that does not exist."""

    revision: int = 0
    """Changes with every write to the queue, and with no read."""
    head: int = 0
    queued: int = 0
    running: int = 0
    tasks: int = 0
    """Of any status."""


class TaskQueue(Protocol):
    """Tasks from submission to result. A worker holds one under a fenced lease."""

    async def submit(self, queue: str, tasks: Sequence[Task]) -> list[str]:
        """Queue the tasks whose ids are new, and return those ids. All of them or none.

        Raises QueueFullError at a limit, and InputError for an id that names another task.
        """

    async def conflicts(self, queue: str, tasks: Sequence[Task]) -> list[str]:
        """The ids among these that the queue knows as a different task."""

    async def claim(self, queue: str, limit: int, seconds: float) -> list[Claim]:
        """Lease due tasks, oldest submission first, those with an expired lease included."""

    async def renew(self, queue: str, claims: Sequence[Claim], seconds: float) -> list[bool]:
        """Extend leases. False for one that was since claimed again, cancelled or finished."""

    async def commit(self, queue: str, commits: Sequence[Commit]) -> list[int | None]:
        """For each: store the result, journal the episodes as one event, and free the lease.

        Gives the event's position, 0 if there were no episodes, or None if the claim is no longer
        the current one, in which case nothing is written.
        """

    async def fail(self, queue: str, claim: Claim, error: str, delay: float) -> None:
        """Queue the task again after `delay`, or end it in `error` at the limit. Fenced."""

    async def release(self, queue: str, claims: Sequence[Claim]) -> None:
        """Hand tasks back, in their old place and with nothing counted against them. Fenced."""

    async def retry(self, queue: str, ids: Sequence[str]) -> list[str]:
        """Queue again those that ended in `error`, with failures and lapses at zero.

        Their deliveries stay counted. Raises QueueFullError if they do not fit.
        """

    async def withdraw(self, queue: str, ids: Sequence[str]) -> None:
        """Remove unfinished tasks as if they had never been submitted."""

    async def cancel(self, queue: str, ids: Sequence[str]) -> list[str]:
        """End unfinished tasks as `cancelled`, which voids their leases, and return their ids."""

    async def unanswered(self, queue: str, start: str | None, limit: int) -> TaskPage:
        """Page through the tasks that are stored whole: the unfinished, cancelled and in `error`.

        A page has about `limit` of them, and one may appear twice.
        """

    async def erase_unanswered(self, queue: str, fence: int, results: Sequence[Result]) -> None:
        """End such tasks as `cancelled`, keeping nothing of them but these results. Fenced."""

    async def waited(self, queue: str) -> float:
        """Seconds since the oldest unfinished task was submitted, or 0 if there is none."""

    async def unfinished(self, queue: str) -> list[str]:
        """The ids that are queued or running, oldest first."""

    async def results(self, queue: str, ids: Sequence[str]) -> dict[str, Result]:
        """Where each known task stands. One that waits for a retry carries its last error."""

    async def finished(
        self, queue: str, after: int, limit: int, only_errors: bool = False
    ) -> list[tuple[int, Result]]:
        """Final results in the order they came, each with a rising cursor.

        A cursor is the time of finishing, in microseconds.
        """

    async def counts(self, queue: str) -> dict[Status, int]:
        """Tasks by status, zeros included, in constant time. Those dropped for age still count."""


class Journal(Protocol):
    """The ordered events that the consolidator learns from."""

    async def head(self, queue: str) -> int:
        """The position of the newest event, trimmed or not. Positions run 1, 2, 3 with no gaps."""

    async def events(self, queue: str, after: int, limit: int) -> list[tuple[int, Event]]: ...

    async def journal_fill(self, queue: str) -> float:
        """The share in use of the nearer of the journal's two limits. From 1 on it is full."""

    async def append(self, queue: str, event: Event) -> int:
        """Journal an event without being the leader, and return its position."""

    async def overwrite(
        self, queue: str, fence: int, events: Mapping[int, Event], results: Sequence[Result]
    ) -> None:
        """Replace events, by position, and committed results. Missing ones are not created."""

    async def trim(self, queue: str, fence: int, through: int) -> None:
        """Drop the events up to a position. Raises DeposedError if `fence` is not current."""

    async def skip_to(self, queue: str, fence: int, position: int) -> None:
        """If the queue has never had an event, act as if this many had been trimmed. Fenced."""


class KeyValue(Protocol):
    """Named documents, entries that expire, and usage counters."""

    async def put_document(self, queue: str, name: str, body: str) -> None:
        """Write a document that is not the leader's."""

    async def documents(self, queue: str, names: Sequence[str]) -> dict[str, str]:
        """Those of the named documents that exist."""

    async def write_if(self, queue: str, writes: Sequence[ConditionalWrite]) -> list[int | None]:
        """For each in turn, the new head, or None if a TTL entry was not as expected.

        Raises QueueFullError if any has an event, and the journal is at its limit.
        """

    async def ttl_entries(self, queue: str, keys: Sequence[str]) -> dict[str, TtlEntry]: ...

    async def scan_ttl_entries(
        self, queue: str, prefix: str, after: str, limit: int
    ) -> dict[str, str]:
        """The bodies that have this prefix and a key past `after`, expired or not, by key."""

    async def take_ttl_entry(self, queue: str, prefix: str) -> str | None:
        """Remove the first entry with this prefix, in the order of keys, and return its body."""

    async def discard_ttl_entries(self, queue: str, prefix: str) -> None: ...

    async def charge(self, queue: str, usage: Mapping[Role, Usage]) -> dict[Role, Usage]:
        """Add to the queue's model usage, and return its totals. An empty charge only reads."""


class Leases(Protocol):
    """One leader for each queue, and the writes that only it may make."""

    async def lead(self, queue: str, holder: str, seconds: float) -> int | None:
        """Take or renew the queue's one leadership, and return its fence, or None if it is taken.

        The fence rises whenever the holder changes.
        """

    async def resign(self, queue: str, fence: int) -> None: ...

    async def publish(
        self, queue: str, fence: int, documents: Mapping[str, str], events: Sequence[Event] = ()
    ) -> int:
        """As the leader, write documents and append events in one step. Returns the new head.

        Raises DeposedError if `fence` is not current.
        """


class Ledger(TaskQueue, Journal, KeyValue, Leases, Protocol):
    """All four over one back end, so that a commit and its event are a single write."""

    async def queues(self) -> list[str]: ...

    async def summaries(self, queues: Sequence[str]) -> dict[str, Summary]:
        """One trip however many there are, so that idle queues need no polling of their own."""

    async def drop(self, queue: str) -> None:
        """Delete everything in the queue."""

    def dump(self, queue: str) -> AsyncGenerator[list[Row], None]:
        """The queue as of one moment, in pages that are never empty. Nothing, if it is unknown."""

    async def load(self, queue: str, rows: Sequence[Row]) -> None:
        """Add the next rows of a dump to a queue that is new, and is not in use."""

    async def purge(self, seconds: float) -> None:
        """Remove overwritten and deleted text from the ledger's files, if it is embedded.

        That begins after `seconds`. Closing the ledger finishes it, even after a crash.
        """

    async def close(self) -> None: ...
