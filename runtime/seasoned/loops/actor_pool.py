"""The one pool of workers and consolidators, for `run`, `compare` and `serve`.

A dead actor's leases expire in the ledger, so replacing it is all there is to do.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Protocol

from seasoned.core.concurrency import Pace, race
from seasoned.core.documents import ADMISSION, METHOD, Queue
from seasoned.core.errors import OutageError, SeasonedError, StalledError
from seasoned.core.records import Role, Usage
from seasoned.core.settings import Settings
from seasoned.experience.resources import Resources
from seasoned.loops.actors import ConsolidatorActor, Job, Plan, Status, WorkerActor
from seasoned.storage.ledger.base import Ledger

CORES_PER_WORKER = 4
SLOTS_PER_WORKER = 8
RESTART_SECONDS = 0.5

log = logging.getLogger(__name__)

Running = tuple[str, Callable[[Plan], Awaitable[Status]]]
"""A started actor's node, and its `follow`."""


class Launcher(Protocol):
    """Decides where actors run."""

    def cores(self) -> int: ...

    def launch(self, job: Job) -> AbstractAsyncContextManager[Running]:
        """Start an actor, and drain it on leaving. Its death raises OutageError."""


class LocalLauncher:
    """Runs actors as tasks of this process."""

    def __init__(self, resources: Callable[[Settings], Awaitable[Resources]]) -> None:
        self._resources = resources

    def cores(self) -> int:
        return 1

    @asynccontextmanager
    async def launch(self, job: Job) -> AsyncIterator[Running]:
        actor, resources = job.actor(), await self._resources(job.settings)
        await actor.start(job, lambda: nullcontext(resources))
        try:
            yield "local", actor.follow
        finally:
            await actor.drain()


class Member:
    """One place in the pool: an actor, and those that replace it."""

    def __init__(self, launcher: Launcher, job: Job, plan: Plan) -> None:
        self._launcher, self.job, self._plan = launcher, job, plan
        self._replanned = asyncio.Event()
        self.node: str | None = None
        """Where its actor runs, once it does."""
        self.status = Status()
        self.fault: str | None = None
        """Why its actor cannot start."""
        self._asked_at: float | None = None

    @property
    def answering(self) -> bool:
        """False also while its actor hangs for long enough to have lost its leases."""
        waited = time.monotonic() - self._asked_at if self._asked_at else 0.0
        return self.node is not None and waited < self.job.settings.lease_seconds

    def direct(self, plan: Plan) -> None:
        if plan != self._plan:
            self._plan = plan
            self._replanned.set()

    async def keep(self, check: Callable[[SeasonedError], Awaitable[None]] | None = None) -> None:
        """Run until cancelled. `check` hears why each actor ended, and raises to give up."""
        while True:
            try:
                async with self._launcher.launch(self.job) as (self.node, follow):
                    self.fault = None
                    while True:
                        self._replanned.clear()
                        self._asked_at = time.monotonic()
                        self._update(await follow(self._plan))
                        self._asked_at = None
                        await rest(self._plan, self._replanned)
            except SeasonedError as error:
                if check:
                    await check(error)
                log.warning("%s Starting another.", error)
                self.node, self.fault = None, None if self.node else str(error)
                self.status = Status()
            await asyncio.sleep(RESTART_SECONDS * (10 if self.fault else 1))

    def _update(self, status: Status) -> None:
        """Logs here and not in the actor, so that a run's user sees what it is waiting for."""
        for namespace, parts in status.degraded.items():
            for part in sorted(parts.keys() - self.status.degraded.get(namespace, {})):
                log.warning("Namespace %r: %s", namespace, parts[part])
        self.status = status


class ActorPool:
    """A run calls `work` and `consolidate`. The service calls `scale`, and directs the members."""

    def __init__(self, launcher: Launcher, ledger: Ledger) -> None:
        self._launcher, self._ledger = launcher, ledger
        self.members: dict[Member, asyncio.Task[None]] = {}
        self._leaving: set[asyncio.Task[None]] = set()

    async def work(
        self, settings: Settings, queue: Queue, opening_usage: dict[Role, Usage]
    ) -> None:
        async def ended() -> int:
            counts = await self._ledger.counts(queue.name)
            return sum(counts.values()) - counts["queued"] - counts["running"]

        shares = split_slots(settings.concurrency, settings.workers, self._launcher.cores())
        jobs = [Job(WorkerActor, settings, queue, opening_usage, slots) for slots in shares]
        await race(*(self._run(job, ended) for job in jobs))

    async def consolidate(self, settings: Settings, opening_usage: dict[Role, Usage]) -> None:
        job = Job(ConsolidatorActor, settings, Queue(name=settings.namespace), opening_usage)
        await self._run(
            job, lambda: self._ledger.documents(settings.namespace, [ADMISSION, METHOD])
        )

    def scale(self, job: Job, count: int, avoiding: set[str]) -> list[Member]:
        """Keep `count` actors on the job, none of them on the nodes to avoid, and return them."""
        own = [member for member in self.members if member.job is job]
        kept = sorted((m for m in own if m.node not in avoiding), key=lambda m: not m.node)[:count]
        for member in own:
            if member not in kept:
                (task := self.members.pop(member)).cancel()
                self._leaving.add(task)
                task.add_done_callback(self._leaving.discard)
        for _ in range(count - len(kept)):
            kept.append(member := Member(self._launcher, job, Plan()))
            self.members[member] = asyncio.create_task(member.keep())
        return kept

    async def drain(self, job: Job) -> None:
        self.scale(job, 0, set())
        await asyncio.gather(*self._leaving, return_exceptions=True)

    async def _run(self, job: Job, progress: Callable[[], Awaitable[object]]) -> None:
        """Deaths are forgiven while work advances between them. So a task that kills its worker
        reaches its own limit, and a loop that can never run ends the command."""
        reached, deaths = None, 0

        async def check(error: SeasonedError) -> None:
            nonlocal reached, deaths
            if not isinstance(error, OutageError):
                raise error
            now = await progress()
            reached, deaths = now, deaths + 1 if now == reached else 1
            if deaths >= 2 * job.settings.ledger.lapses:
                raise StalledError(f"Gave up after {deaths} restarts with no progress: {error}")

        await Member(self._launcher, job, Plan(frozenset([job.settings.namespace]))).keep(check)


def split_slots(concurrency: int, workers: int | None, cores: int) -> list[int]:
    """Episodes in flight for each worker. They mostly wait, so a few workers carry many."""
    workers = workers or max(1, min(cores // CORES_PER_WORKER, concurrency // SLOTS_PER_WORKER))
    workers = min(workers, concurrency)
    return [len(range(index, concurrency, workers)) for index in range(workers)]


async def rest(plan: Plan, woken: asyncio.Event) -> None:
    """Pause between two plans, for longer when no namespace has work."""
    with suppress(TimeoutError):
        async with asyncio.timeout(Pace.SELDOM * (1 if plan.active else 4)):
            await woken.wait()
