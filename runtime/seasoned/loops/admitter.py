"""Admission: the leader applies the journal to the store. It calls no language model."""

from itertools import takewhile

from seasoned.core.documents import ADMISSION, Admission
from seasoned.core.records import AdminCommand, Committed, Event, Revised
from seasoned.experience.admission import admit
from seasoned.experience.eviction import choose_evictions, drop_oldest
from seasoned.experience.handover import take_vectors
from seasoned.experience.provenance.applier import CommandApplier
from seasoned.experience.provenance.screening import Events
from seasoned.experience.recovery import recover_from_lost_writes
from seasoned.experience.resources import Resources
from seasoned.experience.retention import Retention, drop_outlived_versions
from seasoned.experience.search import Kind, Turnover
from seasoned.experience.segments import with_messages
from seasoned.loops.figures import Figures
from seasoned.loops.judge_queue import JudgeQueue
from seasoned.storage.pause import read_pause
from seasoned.storage.view import View

ADMISSION_BATCH = 128
TRIM_EVERY = 256

_ITEMS: tuple[Kind, ...] = ("case", "lesson")


class Admitter:
    """Lives for one term of leadership."""

    def __init__(self, resources: Resources, fence: int, judging: bool = False) -> None:
        settings = resources.settings
        self._settings, self._ledger, self._queue = settings, resources.ledger, settings.namespace
        self._fence, self._applier = fence, CommandApplier(resources, fence)
        self._resources, self.experience = resources, resources.experience
        # The store may have lost writes that were never flushed, so each term applies the whole
        # untrimmed journal again.
        self.applied = 0
        self.trimmed = 0
        self._retention = Retention(settings, resources.ledger)
        self._judge_queue = JudgeQueue(settings, resources.ledger) if judging else None
        self._evicting_through = 0
        self._counted = False
        """Whether the totals agree with the store. If not, it is counted again, which is slow."""

    async def begin(self) -> None:
        store = self.experience.store
        await recover_from_lost_writes(self._ledger, store, self._queue, self._fence)
        self._evicting_through = await self._ledger.head(self._queue)
        if not await self._ledger.events(self._queue, 0, 1):
            self.applied = self.trimmed = self._evicting_through

    async def step(self, tidying: bool = True) -> bool:
        """Apply one admin command, or one batch of other events. False if there was none.

        `tidying` keeps the journal and the store within the limits in the settings.
        """
        if tidying and await self._trim_is_due():
            await self.trim()
        if tidying and await self._retention.due() and not await self._paused():
            await self.trim()
            await self._retention.sweep(self.experience.store, self._fence, self.trimmed)
            self._counted = False
            if self._settings.retention_days:
                await drop_outlived_versions(self._resources, self._fence)
        if not (events := await self._ledger.events(self._queue, self.applied, ADMISSION_BATCH)):
            return False
        # After the events are read, so that none applied here is newer than a backup's dump.
        if await self._paused():
            return False
        # Read afresh, since a publish that seemed to fail may have gone through.
        before = (await View.read(self._ledger, self._queue)).admission
        (through, first), counted, self._counted = events[0], self._counted, False
        if isinstance(first, AdminCommand):
            events, done = [], through <= before.cursor
            turnover = Turnover() if done else await self._applier.apply(through, first)
        else:
            events = [events[0], *takewhile(lambda each: _joins_batch(each[1]), events[1:])]
            events = await with_messages(self.experience.store, self._queue, events)
            screened, barred = await self._applier.screen(events)
            await take_vectors(self._ledger, self.experience, (event for _, event in screened))
            turnover, through = await admit(self.experience, screened, barred), events[-1][0]
            await self._applier.settle(events, screened)
        if through > before.cursor:
            fresh = [(position, event) for position, event in events if position > before.cursor]
            if self._judge_queue:
                await self._judge_queue.add(event for _, event in fresh)
            totals = before.totals.adding((e for _, e in fresh), turnover.admitted, turnover.pruned)
            if turnover.replayed or not counted:
                totals = totals.recounted(
                    {kind: await self.experience.count(kind) for kind in _ITEMS}
                )
            changes = {"cursor": through, "version": before.version + turnover.touched}
            changes["retractions"] = before.retractions + (not _joins_batch(first))
            await self._publish(
                before.model_copy(update=changes | {"totals": totals}), fresh, tidying
            )
            self._counted = True
        self.applied = through
        return True

    async def trim(self, tidying: bool = True) -> None:
        view = await View.read(self._ledger, self._queue)
        if (through := min(self.applied, view.consolidated)) <= self.trimmed:
            return
        await self.experience.store.flush(self._queue)
        await self._ledger.trim(self._queue, self._fence, through)
        self.trimmed = through
        # After the trim, so that no replay brings back what was dropped for its age.
        for label in ("outcome", "inactive") if tidying else ():
            await drop_oldest(self.experience, label, self._settings.max_episodes)

    async def _paused(self) -> bool:
        return (await read_pause(self._ledger, self._queue)).active

    async def _trim_is_due(self) -> bool:
        if not (untrimmed := self.applied - self.trimmed):
            return False
        return untrimmed >= TRIM_EVERY or await self._ledger.journal_fill(self._queue) >= 0.5

    async def _publish(self, after: Admission, events: Events, tidying: bool) -> None:
        evictions, hand = list[Revised](), after.eviction_hand
        excess = after.totals.active("case") - self._settings.max_cases
        if tidying and excess > 0 and after.cursor >= self._evicting_through:
            evictions, hand = await choose_evictions(self.experience, excess, hand)
        figures = await Figures.read(self._ledger, self._queue)
        for position, event in events:
            figures.follow(position, event)
        after = after.model_copy(update={"eviction_hand": hand, "forecast": figures.lift.forecast})
        documents = {ADMISSION: after.model_dump_json(), **figures.documents()}
        head = await self._ledger.publish(self._queue, self._fence, documents, evictions)
        if evictions:
            self._evicting_through = head


def _joins_batch(event: Event) -> bool:
    """Commands and revised scores read the store, so earlier events must be applied first."""
    return not (isinstance(event, AdminCommand) or (isinstance(event, Committed) and event.revises))
