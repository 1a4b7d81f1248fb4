"""Runs the service's loops: it asks the autoscaler for a plan, and scales the pool to it."""

import asyncio
import logging
from dataclasses import dataclass, field, replace

from seasoned.core.concurrency import stop
from seasoned.core.errors import SeasonedError
from seasoned.core.settings import Settings
from seasoned.loops.actor_pool import ActorPool, Launcher, Member, rest
from seasoned.loops.actors import ConsolidatorActor, Degraded, Halts, Job, Plan, WorkerActor
from seasoned.service.autoscaler import Autoscaler
from seasoned.service.checks import enabled_environments
from seasoned.service.shares import share
from seasoned.storage.ledger.base import Ledger
from seasoned.storage.vectors.base import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Health:
    workers: int = 0
    halts: Halts = field(default_factory=dict)
    degraded: Degraded = field(default_factory=dict)
    fault: str | None = None
    """Why no namespace's work can go on, if it cannot."""
    draining: bool = False

    @property
    def degraded_parts(self) -> list[str]:
        return sorted({part for parts in self.degraded.values() for part in parts})


class Supervisor:
    """Starts at once, and runs until it is drained."""

    def __init__(
        self, settings: Settings, ledger: Ledger, store: Store, launcher: Launcher
    ) -> None:
        self._store, self._pool = store, ActorPool(launcher, ledger)
        self._autoscaler = Autoscaler(settings, ledger, store)
        self.plan, self._woken = Plan(workers=settings.service.min_workers), asyncio.Event()
        self._consolidator = Job(ConsolidatorActor, settings)
        self.shares: dict[Member, list[str]] = {}
        """The namespaces of each consolidator."""
        self._worker = Job(
            WorkerActor,
            settings,
            slots=settings.concurrency,
            environments=enabled_environments(settings),
            drain_seconds=settings.service.drain_seconds,
        )
        self._fault: str | None = None
        self._running = asyncio.create_task(self._run())
        self._draining: asyncio.Task[None] | None = None

    async def store(self) -> Store:
        return self._store

    async def wake(self, namespace: str) -> None:
        self._autoscaler.wake(namespace)
        if namespace not in self.plan.waiting:
            self._woken.set()

    async def health(self) -> Health:
        members, halts, degraded = self._pool.members, Halts(), Degraded()
        # A consolidator that cannot start is no fault while others have its namespaces.
        needed = [each for each in members if each.job is self._worker or each in self.shares]
        for member in members:
            halts |= member.status.halts
            for name, parts in member.status.degraded.items():
                degraded[name] = degraded.get(name, {}) | parts
        return Health(
            workers=sum(bool(member.node) for member in members if member.job is self._worker),
            halts=halts,
            degraded=degraded,
            fault=next((member.fault for member in needed if member.fault), self._fault),
            draining=self._draining is not None,
        )

    async def check_health(self) -> None:
        """Raises whatever has ended one of the loops here, which only a bug can."""
        for task in () if self._draining else (self._running, *self._pool.members.values()):
            if task.done():
                task.result()

    async def drain(self) -> None:
        self._draining = self._draining or asyncio.create_task(self._drain())
        await asyncio.shield(self._draining)

    async def _drain(self) -> None:
        await stop(self._running)
        await self._pool.drain(self._worker)
        await self._pool.drain(self._consolidator)

    async def _run(self) -> None:
        failing = None
        while True:
            self._woken.clear()
            try:
                await self._replan()
                await self._autoscaler.sweep()
                failing = None
            except SeasonedError as error:  # The last plan stands.
                if failing != (failing := str(error)):
                    log.warning("%s", error)
            workers, avoiding = await self._place(self.plan.workers)
            self._direct_consolidators(avoiding)
            for worker in self._pool.scale(self._worker, workers, avoiding):
                worker.direct(replace(self.plan, active=self.plan.working))
            await rest(self.plan, self._woken)

    async def _replan(self) -> None:
        """A failure is reported, since the API may reach a ledger that this node cannot."""
        try:
            self.plan, self._fault = await self._autoscaler.plan(), None
        except SeasonedError as error:
            self._fault = f"The supervisor cannot look for new work: {error}"
            raise

    def _direct_consolidators(self, avoiding: set[str]) -> None:
        count = self._consolidator.settings.service.consolidators
        members = self._pool.scale(self._consolidator, count, avoiding)
        able = [member for member in members if member.answering] or members
        self.shares = share(self.plan.active, able, self.shares)
        for member in members:
            member.direct(Plan(frozenset(self.shares.get(member, ()))))

    async def _place(self, workers: int) -> tuple[int, set[str]]:
        """How many workers the cluster can keep, and the nodes that all actors must leave."""
        return workers, set()
