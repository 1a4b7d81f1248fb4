"""The slow loop, and the only writer of what may be retrieved.

The leader follows the journal with two cursors. Admission is quick and calls no language model.
The memory method's review trails it, and may take as long as it needs. Both change the store only
through journal events, so whoever leads next can replay what a crash left undone. A third loop
fits the learners, and in the service a fourth may judge turns. There, a failure of any of those
never stops admission.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from seasoned.core.concurrency import Pace, not_waiting_for, outlast, race
from seasoned.core.errors import DeposedError, OutageError, cause_of
from seasoned.experience.resources import Resources
from seasoned.loops.activity import Activity, Heads
from seasoned.loops.admitter import Admitter
from seasoned.loops.judge import Judge
from seasoned.loops.outages import Outages
from seasoned.loops.reviewer import Reviewer
from seasoned.loops.schedule import Schedule
from seasoned.models.metering import Account, Models
from seasoned.storage.leadership import Leadership

LOOPS = ("admission", "review", "training", "judging")
# A loop that trails by this many events, or by a quarter of the journal, is reported as behind.
BEHIND_EVENTS = 1000
SHED_REPORT_SECONDS = 60.0
"""Review is reported as behind for this long after it has skipped tasks."""

log = logging.getLogger(__name__)


class Consolidator:
    def __init__(
        self, resources: Resources, outages: Outages | None = None, heads: Heads | None = None
    ) -> None:
        """The consolidators of one process share their `heads`."""
        self._resources, self._outages = resources, outages
        self._heads = heads or Heads(resources.ledger)

    async def run(self) -> None:
        """Lead whenever nobody else does, until cancelled or halted."""
        resources, pace = self._resources, Pace()
        leadership = Leadership(resources.ledger, resources.settings.namespace, resources.settings)
        while True:
            if (fence := await leadership.take()) is None:
                await pace.rest(busy=False)
                continue
            try:
                term = Term(resources, fence, self._outages)
                await leadership.during(fence, term.serve(self._heads))
            except DeposedError as error:
                log.warning("%s", error)


class Term:
    """The leader's loops, from taking the lease to losing it."""

    def __init__(self, resources: Resources, fence: int, outages: Outages | None = None) -> None:
        self._outages = outages = outages or Outages(resources)
        resources, settings = outages.resources, resources.settings
        self._settings, self._ledger = settings, resources.ledger
        self._resources, self._fence = resources, fence
        self._judging = outages.serving and bool(settings.judge.rubric)
        self._admitter = Admitter(resources, fence, self._judging)
        self._account = Account(resources.ledger, settings, resources.opening_usage)
        self._models = Models(resources.models, self._account)
        self._reviewer = Reviewer(resources, fence, self._admitter, self._account, outages.serving)
        self._failing: dict[str, str] = {}
        self._activity, self._head = Activity(waits=outages.serving), 0

    async def serve(self, heads: Heads) -> None:
        try:
            await outlast(self.begin, self._settings)
            await race(
                self._repeat("admission", self._admitter.step),
                self._optional("review", lambda: self._repeat("review", self._reviewer.step)),
                self._optional("training", self._train),
                self._optional("judging", self._judge),
                self._follow(heads),
            )
        finally:
            with suppress(OutageError, DeposedError), not_waiting_for(store=None):
                await self._account.settle()
                await self._admitter.trim()
            await self._outages.stop()
            for name in LOOPS:
                self._outages.degraded.pop(name, None)

    async def begin(self) -> None:
        await self._admitter.experience.open()
        await self._account.settle()
        await self._admitter.begin()

    async def catch_up(self) -> None:
        """Instead of `serve`: the same two loops, in turns, until the journal is done."""
        while await self._admitter.step() or await self._reviewer.step():
            pass

    async def _repeat(self, name: str, step: Callable[[], Awaitable[bool]]) -> None:
        async def noting_failure() -> bool:
            try:
                busy = await step()
            except OutageError as error:
                self._failing[name] = str(error)
                raise
            self._failing.pop(name, None)
            return busy

        await self._activity.repeat(
            lambda: outlast(noting_failure, self._settings), Pace(gathering=True)
        )

    async def _optional(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        """In the service, start the loop again after a failure, and let the others go on."""
        pause = max(15 * self._settings.retry_seconds, Pace.SELDOM)
        while True:
            try:
                await loop()
            except Exception as error:
                if isinstance(error, DeposedError) or not self._outages.serving:
                    raise
                self._failing[name] = cause = cause_of(error)
                log.error("The %s loop failed: %s", name, cause, exc_info=cause != str(error))
            if name == "review":  # It must go on skipping tasks, so that the journal has room.
                await race(asyncio.sleep(pause), self._reviewer.until_too_far_behind())
            else:
                await asyncio.sleep(pause)
                del self._failing[name]

    async def _follow(self, heads: Heads) -> None:
        def note(head: int | None) -> None:
            if head != self._admitter.applied:
                self._activity.notify()
            self._head = self._head if head is None else head
            self._report()

        if self._outages.serving:
            await heads.follow(self._settings.namespace, note)
        await asyncio.Future()

    def _report(self) -> None:
        """Bring `Outages.degraded` up to date with the loops that are failing or behind."""
        degraded, most = self._outages.degraded, self._settings.ledger.journal // 4
        most, applied, reviewer = min(BEHIND_EVENTS, most), self._admitter.applied, self._reviewer
        found = {}
        if reviewer.shed_at and time.monotonic() - reviewer.shed_at < SHED_REPORT_SECONDS:
            found["review"] = "Review cannot keep up, and has skipped tasks."
        elif reviewer.cursor is not None and applied - reviewer.cursor > most:
            found["review"] = f"Review is {applied - reviewer.cursor:,} events behind."
        if "review" in found and self._outages.is_unanswered("summarizer"):
            found["review"] += " It is waiting for the summarizer."
        if applied and self._head - applied > most:
            found["admission"] = f"Admission is {self._head - applied:,} events behind."
        for name in LOOPS:
            if cause := self._failing.get(name):
                degraded[name] = f"{name.capitalize()} is failing: {cause}"
            elif name in found:
                degraded[name] = found[name]
            else:
                degraded.pop(name, None)

    async def _judge(self) -> None:
        if self._judging:
            await self._repeat("judging", Judge(self._resources, self._fence, self._account).step)
        await asyncio.Future()

    async def _train(self) -> None:
        schedule = Schedule(self._settings, self._ledger)
        await schedule.keep(self._resources, self._models, self._fence, self._activity)
