"""The slow loop, and the only writer of what may be retrieved.

The leader follows the journal with two cursors. Admission is prompt and calls no language model.
The memory method's review trails it, and may take as long as it needs. Both change the store only
through journal events, so whoever leads next can replay what a crash left undone. A third loop
trains ParamMem.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from seasoned.errors import DeposedError, HaltError, OutageError, SeasonedError
from seasoned.lanes import METHOD, MethodProgress, state_key
from seasoned.loops.admitter import Admitter
from seasoned.loops.approval import held_for_approval
from seasoned.loops.leadership import Leadership
from seasoned.loops.pacing import Pace, outlast, race
from seasoned.loops.view import View
from seasoned.models.metering import Account, Models
from seasoned.parammem.schedule import Schedule
from seasoned.parts import Parts
from seasoned.plugins import make_memory
from seasoned.protocols import Review, Revision
from seasoned.records import Committed, Episode, Item, Revised

REVIEW_BATCH = 32

log = logging.getLogger(__name__)


class Consolidator:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    async def run(self) -> None:
        """Lead whenever nobody else does, until cancelled or halted."""
        parts, pace = self._parts, Pace()
        leadership = Leadership(parts.ledger, parts.settings.namespace, parts.settings)
        while True:
            if (fence := await leadership.take()) is None:
                await pace.rest(busy=False)
                continue
            try:
                await leadership.during(fence, Term(parts, fence).serve())
            except DeposedError as error:
                log.warning("%s", error)


class Term:
    """One unbroken spell as the leader."""

    def __init__(self, parts: Parts, fence: int) -> None:
        settings = parts.settings
        self._settings, self._ledger, self._lane = settings, parts.ledger, settings.namespace
        self._parts, self._fence = parts, fence
        self._admitter = Admitter(parts, fence)
        self._experience = self._admitter.experience
        self._memories = {settings.env: make_memory(settings)}
        self._account = Account(parts.ledger, settings, parts.opening_usage)
        self._models = Models(parts.models, self._account)
        self._revising_through: int | None = None

    async def serve(self) -> None:
        await outlast(self.begin, self._settings)
        try:
            await race(self._follow(), self._trail(), self._train())
        finally:
            with suppress(OutageError, DeposedError):
                await self._account.settle()
                await self._admitter.trim()

    async def begin(self) -> None:
        await self._experience.open()
        await self._account.settle()
        await self._admitter.begin()

    async def catch_up(self) -> None:
        """Instead of `serve`: the same two loops, in turns, until the journal is done."""
        while await self._admitter.step() or await self._review():
            pass

    async def _follow(self) -> None:
        pace = Pace()
        while True:
            await pace.rest(busy=await outlast(self._admitter.step, self._settings))

    async def _trail(self) -> None:
        pace = Pace()
        while True:
            await pace.rest(busy=await outlast(self._review, self._settings))

    async def _train(self) -> None:
        schedule = Schedule(self._settings, self._ledger)
        await schedule.keep(self._parts, self._models, self._fence)

    async def _review(self) -> bool:
        # A review must see what the last one changed, or it would count from stale values.
        if self._revising_through is None:
            self._revising_through = await self._ledger.head(self._lane)
        if self._admitter.applied < self._revising_through:
            return False
        before = (await View.read(self._ledger, self._lane)).method
        if (ready := min(self._admitter.applied - before.cursor, REVIEW_BATCH)) <= 0:
            return False
        events = await self._ledger.events(self._lane, before.cursor, ready)
        by_env: dict[str, list[Sequence[Episode]]] = defaultdict(list)
        for _, event in events:
            if isinstance(event, Committed) and all(e.state == "logged" for e in event.episodes):
                by_env[event.episodes[0].env].append(event.episodes)
        states, items = dict(before.states), list[Item]()
        for env, tasks in by_env.items():
            key, experience = state_key(self._settings.memory, env), self._experience.within(env)
            revision = await self._consolidate(
                Review(tasks, experience, self._models, states.get(key, {}))
            )
            states[key] = states.get(key, {}) | dict(revision.state)
            items += revision.items
        if self._settings.approve_lessons:
            items = await held_for_approval(self._experience, items)
        after = MethodProgress(cursor=events[-1][0], states=states)
        changes = [Revised(items=tuple(items))] if items else []
        if changes:
            self._revising_through = None
        await self._ledger.publish(
            self._lane, self._fence, {METHOD: after.model_dump_json()}, changes
        )
        return True

    async def _consolidate(self, review: Review) -> Revision:
        if (env := review.experience.env) not in self._memories:
            self._memories[env] = make_memory(self._settings.model_copy(update={"env": env}))
        try:
            revision = await self._memories[env].consolidate(review)
        except SeasonedError:
            raise
        except Exception as error:
            log.exception("The memory method failed")
            raise HaltError(
                f"The memory method {self._settings.memory!r} failed to consolidate: "
                f"{type(error).__name__}: {error}"
            ) from error
        await self._account.settle()
        return revision
