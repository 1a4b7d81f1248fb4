"""The two kinds of actor. Each runs one loop for every namespace that it is told has work.

Nothing here needs Ray: a `Launcher` gives an actor a Ray process, or runs it in this one.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field, replace

from seasoned.core.concurrency import Pace, stop
from seasoned.core.documents import Queue
from seasoned.core.errors import cause_of
from seasoned.core.records import Role, Usage
from seasoned.core.settings import Settings
from seasoned.experience.resources import Resources
from seasoned.loops.activity import Heads
from seasoned.loops.consolidator import Consolidator
from seasoned.loops.outages import Outages
from seasoned.loops.slots import Slots
from seasoned.loops.worker import Worker

# A halt is over once its loop has run again for this long, which is more than a request's retries.
RECOVERY_SECONDS = 30.0

log = logging.getLogger(__name__)

Halts = dict[str, str]
"""By namespace, why its work has stopped."""
Degraded = dict[str, dict[str, str]]
"""By namespace and then by part, why that part is down or behind."""
Connect = Callable[[], AbstractAsyncContextManager[Resources]]


@dataclass(frozen=True)
class Job:
    """What an actor is started with."""

    actor: type["Actor"]
    settings: Settings
    queue: Queue | None = None
    """A run's one queue, whose first error ends the job. The service's jobs have none."""
    opening_usage: Mapping[Role, Usage] = field(default_factory=dict)
    slots: int = 0
    """How many tasks a worker keeps in flight."""
    environments: Mapping[str | None, Settings] = field(default_factory=dict)
    drain_seconds: float = 0.0


@dataclass(frozen=True)
class Plan:
    """What the actors should be doing now."""

    active: frozenset[str] = frozenset()
    """The namespaces to run a loop for. They have tasks or events, or had them lately."""
    waiting: frozenset[str] = frozenset()
    """Those with queued tasks."""
    workers: int = 0
    working: frozenset[str] = frozenset()
    """Those of the active that need workers too."""


@dataclass(frozen=True)
class Status:
    halts: Halts = field(default_factory=dict)
    degraded: Degraded = field(default_factory=dict)


class Actor(ABC):
    """Once drained, it can be started again with another job."""

    name: str

    async def start(self, job: Job, connect: Connect) -> None:
        """Not a constructor, whose error Ray would report without its message."""
        self._job, self._stack, self._slots = job, AsyncExitStack(), Slots(job.slots)
        self._resources = await self._stack.enter_async_context(connect())
        self._loops: dict[str, asyncio.Task[None]] = {}
        self._halts: dict[str, tuple[str, float]] = {}
        self._outages: dict[str, Outages] = {}

    async def follow(self, plan: Plan) -> Status:
        """Start and stop loops to match the plan. Raises the error that ended a run's loop."""
        loops, now = self._loops, time.monotonic()
        await stop(*(loops.pop(name) for name in loops.keys() - plan.active))
        self._outages = {name: self._outages[name] for name in loops}
        for name in plan.active:
            if name not in loops:
                self._outages[name] = Outages(self._within(name), serving=not self._job.queue)
                loops[name] = asyncio.create_task(self._keep(name))
            elif loops[name].done():
                loops[name].result()
        self._halts = {n: halt for n, halt in self._halts.items() if n in loops and halt[1] > now}
        halts = self._blocked() | {name: cause for name, (cause, _) in self._halts.items()}
        self._slots.waiting = set(plan.waiting) - halts.keys()  # A halted loop may never ask.
        degraded = {name: dict(each.degraded) for name, each in self._outages.items()}
        return Status(halts, {name: parts for name, parts in degraded.items() if parts})

    async def drain(self) -> None:
        """Let the tasks in flight finish for `drain_seconds`, then hand back the rest."""
        self._slots.open, pace = False, Pace()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._job.drain_seconds):
                while self._slots.in_use:
                    await pace.rest(busy=False)
        await stop(*self._loops.values())
        await self._stack.aclose()

    @abstractmethod
    async def _run(self, outages: Outages) -> None: ...

    def _blocked(self) -> Halts:
        return {}

    def _within(self, namespace: str) -> Resources:
        settings, usage = _in(namespace, self._resources.settings), self._job.opening_usage
        return replace(self._resources, settings=settings, opening_usage=usage)

    async def _with_own_embedder(self, namespace: str, outages: Outages) -> Outages:
        """The service's namespaces may each have another."""
        if outages.resources.settings.embed_model != "auto":
            return outages
        given = self._within(namespace)
        own = given.keeping_embedder(await outages.resources.store.stamp(namespace))
        if own is not given:
            await outages.stop()
            outages = self._outages[namespace] = Outages(own, serving=not self._job.queue)
        return outages

    async def _keep(self, namespace: str) -> None:
        """The service starts a halted loop again, since its cause may be mended from outside."""
        outages = self._outages[namespace]
        pause = max(self._job.settings.retry_seconds, Pace.SELDOM)
        while True:
            try:
                outages = await self._with_own_embedder(namespace, outages)
                await self._run(outages)
            except Exception as error:
                if self._job.queue:
                    raise
                cause = cause_of(error)
                log.error(
                    "Namespace %r is halted: %s", namespace, cause, exc_info=cause != str(error)
                )
                self._halts[namespace] = cause, time.monotonic() + pause + RECOVERY_SECONDS
            finally:
                await outages.stop()
            await asyncio.sleep(pause)


class WorkerActor(Actor):
    name = "A worker"

    def _blocked(self) -> Halts:
        return {name: cause for name, each in self._outages.items() if (cause := each.blocked)}

    async def _run(self, outages: Outages) -> None:
        resources = outages.resources
        namespace = resources.settings.namespace
        await resources.experience.open()
        queue = self._job.queue or Queue(name=namespace)
        ours = {"namespace": namespace, "embed_model": resources.settings.embed_model}
        environments = {
            name: each.model_copy(update=ours) for name, each in self._job.environments.items()
        }
        worker = Worker(resources, queue, self._slots, environments, outages)
        await worker.run(after_halt=namespace in self._halts)


class ConsolidatorActor(Actor):
    name = "The consolidator"

    async def start(self, job: Job, connect: Connect) -> None:
        await super().start(job, connect)
        self._heads = Heads(self._resources.ledger)

    async def _run(self, outages: Outages) -> None:
        await Consolidator(outages.resources, outages, self._heads).run()


def _in(namespace: str, settings: Settings) -> Settings:
    return settings.model_copy(update={"namespace": namespace})
