"""Decides from the ledger which namespaces need their loops, and how many workers to keep."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from seasoned.core.settings import Settings
from seasoned.experience.retention import Retention
from seasoned.loops.actors import Plan
from seasoned.loops.judge_queue import JudgeQueue
from seasoned.loops.schedule import Schedule
from seasoned.service.namespaces import erase
from seasoned.storage.leadership import Leadership
from seasoned.storage.ledger.base import Ledger, Summary
from seasoned.storage.namespaces import NamespaceRegistry
from seasoned.storage.vectors.base import Store
from seasoned.storage.view import View

LINGER_SECONDS = 10.0
"""A namespace keeps its loops for this long after its last work."""


@dataclass
class _Seen:
    summary: Summary | None = None
    busy_at: float = -math.inf
    worked_at: float = -math.inf
    """When it last had tasks."""
    settled: int | None = None
    """The revision at which it was found to have nothing to do until `due`."""
    due: float = math.inf

    def note(self, summary: Summary, now: float) -> None:
        last, self.summary = self.summary or summary, summary
        if summary.queued or summary.running or summary.tasks != last.tasks:
            self.busy_at = self.worked_at = now
        elif summary.head != last.head:
            self.busy_at = now


class Autoscaler:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        store: Store,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._ledger, self._store, self._clock = settings, ledger, store, clock
        self._registry = NamespaceRegistry(ledger)
        self._seen: dict[str, _Seen] = {}
        self._needs: deque[tuple[float, int]] = deque()

    def wake(self, namespace: str) -> None:
        self._seen.setdefault(namespace, _Seen()).busy_at = self._clock()

    async def plan(self) -> Plan:
        """Two reads of the ledger, and more only for namespaces that may be falling idle."""
        served = (await self._registry.namespaces()).served
        summaries, now = await self._ledger.summaries(served), self._clock()
        self._seen = seen = {name: self._seen.get(name) or _Seen() for name in served}
        for name, summary in summaries.items():
            (each := seen[name]).note(summary, now)
            if now - each.busy_at < LINGER_SECONDS:
                continue
            if each.settled != summary.revision:
                each.due, each.settled = await self._next_due(name, summary), summary.revision
            if each.due <= time.time():
                each.busy_at, each.settled = now, None
        return Plan(
            active=frozenset(n for n in served if now - seen[n].busy_at < LINGER_SECONDS),
            working=frozenset(n for n in served if now - seen[n].worked_at < LINGER_SECONDS),
            waiting=frozenset(name for name in served if summaries[name].queued),
            workers=self._workers(sum(s.queued + s.running for s in summaries.values()), now),
        )

    async def sweep(self) -> None:
        """Erase deleted namespaces once more, when no lease from before can still be writing."""
        if not await self._to_sweep():
            return

        async def sweep() -> None:
            for name in await self._to_sweep():
                await erase(self._ledger, self._store, self._settings, name)
                await self._registry.release(name)

        # One cluster at a time, or the slower could erase a name that was already in use again.
        leadership = Leadership(self._ledger, "~sweep", self._settings)
        if (fence := await leadership.take()) is not None:
            await leadership.during(fence, sweep())

    async def _to_sweep(self) -> list[str]:
        deleted, latest = (await self._registry.namespaces()).deleted, time.time()
        return [name for name, at in deleted.items() if latest - at > self._settings.lease_seconds]

    async def _next_due(self, namespace: str, summary: Summary) -> float:
        """The time at which its consolidator has work, if nothing more is written."""
        ledger, own = self._ledger, self._settings.model_copy(update={"namespace": namespace})
        behind = (await View.read(ledger, namespace)).consolidated < summary.head
        if behind or await Schedule(own, ledger).due():
            return 0.0
        judging = await JudgeQueue(own, ledger).next_due() if own.judge.rubric else math.inf
        return min(judging, await Retention(own, ledger).next_due() if summary.head else math.inf)

    def _workers(self, tasks: int, now: float) -> int:
        """The most that were needed at any time in the last `idle_seconds`."""
        service, needs = self._settings.service, self._needs
        needed = math.ceil(tasks / self._settings.concurrency)
        while needs and needs[-1][1] <= needed:
            needs.pop()
        needs.append((now, needed))
        while needs[0][0] < now - service.idle_seconds:
            needs.popleft()
        return min(max(needs[0][1], service.min_workers), service.max_workers)
