"""Review: the leader gives the episodes that admission has stored to the memory method.

The journal is trimmed only behind review. So the service's review skips tasks when it cannot keep
up, or a full journal would stop serving and recording. A run waits for it, and skips nothing.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence

from seasoned.core.concurrency import Pace, race
from seasoned.core.documents import METHOD, MethodProgress, state_key
from seasoned.core.errors import HaltError, IncompleteReplyError, IsolatedError, SeasonedError
from seasoned.core.plugins import make_memory
from seasoned.core.protocols import Rescored, Review, Revision
from seasoned.core.records import Committed, Episode, Event, Item, Restored, Revised
from seasoned.experience.approval import held_for_approval
from seasoned.experience.resources import Resources
from seasoned.experience.retraction import retracted_lessons
from seasoned.experience.segments import with_messages
from seasoned.experience.sources import with_parents
from seasoned.loops.admitter import Admitter
from seasoned.models.metering import Account, Models
from seasoned.storage.view import View

REVIEW_BATCH, LARGEST_BATCH = 32, 512
_QUICK_SECONDS, _GROWTH = 2.0, 4
"""In the service, a batch that was this quick lets the next be this many times its tasks."""

log = logging.getLogger(__name__)


class Reviewer:
    """Lives for one term of leadership."""

    def __init__(
        self,
        resources: Resources,
        fence: int,
        admitter: Admitter,
        account: Account,
        sheds: bool = False,
    ) -> None:
        settings = resources.settings
        self._settings, self._ledger, self._queue = settings, resources.ledger, settings.namespace
        self._fence, self._admitter, self._experience = fence, admitter, admitter.experience
        self._memories = {settings.env: make_memory(settings)}
        self._account, self._models = account, Models(resources.models, account)
        self._revising_through: int | None = None
        self._sheds, self._shed_through, self._failures = sheds, 0, 0
        self._earned = 0
        self.cursor: int | None = None
        self.shed_at: float | None = None
        """When it last skipped tasks."""

    async def step(self, consolidating: bool = True) -> bool:
        """One batch. False if none is ready, or if it has tasks and is not `consolidating`."""
        # A review must see what the last one changed, or it would count from stale values.
        if self._revising_through is None:
            self._revising_through = await self._ledger.head(self._queue)
        if self._admitter.applied < self._revising_through:
            return False
        before = (await View.read(self._ledger, self._queue)).method
        self.cursor = before.cursor
        if await self._too_far_behind():  # It goes on with the newest tasks.
            newest = min(REVIEW_BATCH, (self._admitter.applied - before.cursor) // 4)
            self._shed_through = self._admitter.applied - newest
        shedding = self._shed_through - before.cursor
        # A batch takes as long as its slowest model call, so larger batches keep up better.
        most = max(REVIEW_BATCH, self._settings.concurrency, self._earned)
        most = min(shedding if shedding > 0 else most, LARGEST_BATCH)
        if (ready := min(self._admitter.applied - before.cursor, most)) <= 0:
            return False
        began, self._earned = time.monotonic(), 0
        events = _batch(await self._ledger.events(self._queue, before.cursor, ready))
        if not events:  # The namespace has just been deleted.
            return False
        events = await with_messages(self._experience.store, self._queue, events)
        if await self._retract(before, *events[0]):
            return True
        rescored = list[Rescored]()
        states, items = dict(before.states), list[Item]()
        by_env: dict[str, list[Sequence[Episode]]] = defaultdict(list)
        for _, event in events:
            if isinstance(event, Restored) and METHOD in event.documents:
                states = MethodProgress.model_validate_json(event.documents[METHOD]).states | states
            elif isinstance(event, Committed) and event.revises:
                if event.earlier and _is_news(event):
                    rescored.append(Rescored(event.episodes[0], event.earlier))
                    by_env[event.episodes[0].env] = []
            elif isinstance(event, Committed) and _is_news(event):
                by_env[event.episodes[0].env].append(event.episodes)
        if by_env and not consolidating:
            return False
        shed = sum(map(len, by_env.values())) + len(rescored) if shedding > 0 else 0
        for env, tasks in () if shed else by_env.items():
            key, experience = state_key(self._settings.memory, env), self._experience.within(env)
            state, scope_by = states.get(key, {}), self._settings.scope_by
            review = Review(tasks, experience, self._models, state, rescored, scope_by)
            if (revision := await self._consolidate_or_shed(review, events[-1][0])) is None:
                return True
            await self._account.settle()
            states[key] = states.get(key, {}) | dict(revision.state)
            items += await with_parents(revision.items, review)
        if self._settings.approve_lessons:
            items = await held_for_approval(self._experience, items)
        after = MethodProgress(
            cursor=events[-1][0],
            states=states,
            shed=before.shed + shed,
            scope_by=self._settings.scope_by,
        )
        if self._sheds and not shed and time.monotonic() - began < _QUICK_SECONDS:
            self._earned = _GROWTH * sum(map(len, by_env.values()))
        await self._publish(after, items)
        self.cursor, self._failures = after.cursor, 0
        if shed:
            self.shed_at = time.monotonic()
            log.warning("Review of namespace %r skipped %d tasks.", self._queue, shed)
        return True

    async def _retract(self, progress: MethodProgress, position: int, event: Event) -> bool:
        """Take back a revised score's lessons, in a step of its own so that the method sees it."""
        if not (isinstance(event, Committed) and event.revises) or progress.retracted == position:
            return False
        if not (lessons := await retracted_lessons(self._experience, event)):
            return False
        await self._publish(progress.model_copy(update={"retracted": position}), lessons)
        return True

    async def _publish(self, progress: MethodProgress, items: Sequence[Item]) -> None:
        documents = {METHOD: progress.model_dump_json()}
        changes = [Revised(items=tuple(items))] if items else []
        if changes:  # A publish that seems to fail may have gone through.
            self._revising_through = None
        head = await self._ledger.publish(self._queue, self._fence, documents, changes)
        if changes:
            self._revising_through = head

    async def until_too_far_behind(self) -> None:
        pace = Pace(gathering=True)
        await pace.rest(busy=True)
        while not await self._too_far_behind():
            await pace.rest(busy=False)

    async def _too_far_behind(self) -> bool:
        """Whether the events that await only review take half of the journal's room."""
        cursor, applied = self.cursor, self._admitter.applied
        if not self._sheds or cursor is None or applied <= cursor:
            return False
        # Until the journal is trimmed, it also holds events that have been reviewed.
        if self._admitter.trimmed < cursor:
            return False
        if (fill := await self._ledger.journal_fill(self._queue)) <= 0.5:
            return False
        return fill * (applied - cursor) > (await self._ledger.head(self._queue) - cursor) / 2

    async def _consolidate_or_shed(self, review: Review, through: int) -> Revision | None:
        """None if the batch was given up, which leaves it for the next step to skip."""
        if not self._sheds:
            return await self._consolidate(review)
        try:
            return await race(self._consolidate(review), self.until_too_far_behind())
        except IsolatedError as error:
            self._failures += 1
            if self._failures < self._settings.ledger.failures:
                raise
            log.warning("A batch cannot be reviewed: %s", error)
            self._shed_through = through
            return None

    async def _consolidate(self, review: Review) -> Revision:
        if (env := review.experience.env) not in self._memories:
            self._memories[env] = make_memory(self._settings.model_copy(update={"env": env}))
        try:
            return await self._memories[env].consolidate(review)
        except IncompleteReplyError as error:  # The same batch would meet the same end.
            log.warning("The memory method learned nothing from one batch: %s", error)
            return Revision()
        except SeasonedError:
            raise
        except Exception as error:
            log.exception("The memory method failed")
            raise HaltError(
                f"The memory method {self._settings.memory!r} failed to consolidate: "
                f"{type(error).__name__}: {error}"
            ) from error


def _batch(events: list[tuple[int, Event]]) -> list[tuple[int, Event]]:
    """A revised score is a batch by itself, so the lessons of the first score are stored."""
    for index, (_, event) in enumerate(events):
        if isinstance(event, Committed) and event.revises:
            return events[: index or 1]
    return events


def _is_news(event: Committed) -> bool:
    """Imported runs are distilled only on request, and others once scored or commented on."""
    first = event.episodes[0]
    if first.origin == "imported" or any(each.state != "logged" for each in event.episodes):
        return False
    assessed = first.reward is not None or bool(first.comment)
    return event.teaches and (first.origin == "task" or assessed)
