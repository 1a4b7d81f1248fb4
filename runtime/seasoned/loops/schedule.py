"""When learners are fitted: every so many tasks or late scores, after a retraction, or on request.

A fit stays due until it ends, well or badly. So one that an interruption cut short runs again, and
one that fails is not tried again until as many new tasks have come.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from seasoned.core.concurrency import Pace, outlast, together
from seasoned.core.documents import RUN_ENDED, TRAINING_PROGRESS, LastFit
from seasoned.core.errors import DeposedError, HaltError, OutageError, SeasonedError
from seasoned.core.learning import Learner
from seasoned.core.plugins import DEFAULT_LEARNERS, make_learners
from seasoned.core.records import Task
from seasoned.core.settings import Settings
from seasoned.experience.registry import Registry, Version, amend
from seasoned.experience.resources import Resources
from seasoned.loops.activity import Activity
from seasoned.loops.fitting import Fit
from seasoned.loops.scopes import (
    Audience,
    due_audiences,
    outdated_audiences,
    possible_scopes,
    tasks_of,
)
from seasoned.models.metering import Account, Models
from seasoned.storage.leadership import Leadership
from seasoned.storage.ledger.base import Ledger
from seasoned.storage.view import View

log = logging.getLogger(__name__)

Reason = Literal["tasks", "taught", "retraction"]

GROWTH = 0.1
"""A quick learner waits for this share of new tasks, so that its fits add up to a linear cost."""
MOST_GROWTH = 2000
"""In tasks. A fit reads a bounded number of cases, so beyond this its cost has stopped growing."""
_REST_AFTER_RETRACTION = 4
"""Times the fit's length. A flood of revised scores then takes a fifth of a core at most."""


def tasks_between_fits(learner: Learner, earlier: int) -> float:
    """After a fit that began when this many tasks had finished."""
    return max(learner.every, min(GROWTH * earlier, MOST_GROWTH) if learner.quick else 0)


class Schedule:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._learners = {
            name: each for name, each in make_learners(settings).items() if each.every
        }

    async def due(self) -> bool:
        return any([await self._due(name) for name in self._learners])

    async def keep(
        self, resources: Resources, models: Models, fence: int, activity: Activity
    ) -> None:
        """The leader's loop. Each learner has its own, so that a slow fit delays no other."""
        steps = (partial(self._step, name, resources, models, fence) for name in self._learners)
        await together(*(activity.repeat(step, Pace()) for step in steps))
        await asyncio.Future()

    async def finish(self, before: Registry, say: Callable[[str], None]) -> None:
        """Wait until no fit is due or running, and tell what has changed since `before`."""
        settings, ledger, pace = self._settings, self._ledger, Pace()

        async def announce_end() -> bool:
            finished = await _finished_tasks(ledger, settings.namespace)
            await ledger.put_document(settings.namespace, RUN_ENDED, str(finished))
            return any([await self._due(n) for n, each in self._learners.items() if not each.quick])

        slow_fit_due = await outlast(announce_end, settings)
        if slow_fit_due:
            say("Waiting for training. If you stop it, the next run trains again.")
        told = await outlast(self._progress, settings)
        while await outlast(self.due, settings):
            if (progress := await outlast(self._progress, settings)) != told:
                say(told := progress)
            await pace.rest(busy=False)
        after = await Registry.read(ledger, settings.namespace)
        quick = {each.target for each in self._learners.values() if each.quick}
        for version in after.versions:
            replaced = version.target in quick and after.serving.get(version.slot) != version.name
            if version not in before.versions and not replaced:
                say(version.describe())
        for name, fit in after.fits.items():
            if fit.failure and fit != before.fits.get(name):
                say(f"Training failed for {name}, and what was serving still is. {fit.failure}")

    async def _progress(self) -> str:
        found = await self._ledger.documents(self._settings.namespace, [TRAINING_PROGRESS])
        return found.get(TRAINING_PROGRESS, "")

    def _report(self, text: str) -> None:
        """Tell the log, and a run that is waiting in another process."""

        async def write() -> None:
            with suppress(OutageError):
                await self._ledger.put_document(self._settings.namespace, TRAINING_PROGRESS, text)

        log.info("%s", text)
        self._reporting = asyncio.create_task(write())

    async def _due(self, name: str) -> bool:
        return await self._reason(name) is not None

    async def _reason(self, name: str) -> Reason | None:
        """Why the learner is due, if it is."""
        namespace, learner = self._settings.namespace, self._learners[name]
        view = await View.read(self._ledger, namespace)
        last = view.serving.fits.get(name, LastFit())
        finished = await _finished_tasks(self._ledger, namespace, view)
        new = finished - last.began_at
        if new >= tasks_between_fits(learner, last.began_at):
            return "tasks"
        taught = view.admission.totals.taught - last.taught
        if learner.quick and taught >= tasks_between_fits(learner, last.taught):
            return "taught"
        if learner.quick and finished < learner.every:
            return None
        if 0 < learner.at_end <= new:
            ended = int((await self._ledger.documents(namespace, [RUN_ENDED])).get(RUN_ENDED, 0))
            if last.began_at + learner.at_end <= ended <= finished:
                return "tasks"
        follows = learner.quick or last.cursor is not None
        return "retraction" if follows and view.admission.retractions != last.retractions else None

    async def fit_due(self, resources: Resources, models: Models, fence: int) -> None:
        """Instead of `keep`: fit each learner that is due, in turn."""
        for name in self._learners:
            if reason := await self._reason(name):
                await self._fit(name, reason, resources, models, fence)

    async def _step(self, name: str, resources: Resources, models: Models, fence: int) -> bool:
        """Fit the learner. False if it is not due."""
        if not (reason := await outlast(lambda: self._reason(name), self._settings)):
            return False
        began = time.monotonic()
        await self._fit(name, reason, resources, models, fence)
        if reason == "retraction":
            await asyncio.sleep(_REST_AFTER_RETRACTION * (time.monotonic() - began))
        return True

    async def _fit(
        self, name: str, reason: Reason, resources: Resources, models: Models, fence: int
    ) -> None:
        learner = self._learners[name]
        record, due = await outlast(lambda: self._plan(name, reason, resources), self._settings)
        for audience in due:
            fit = Fit(resources, models, fence, learner, audience, say=self._report)
            if failure := await _failure_of(name, fit):
                record = record.model_copy(update={"failure": failure})
        await _record(resources, fence, {name: record})

    async def _plan(
        self, name: str, reason: Reason, resources: Resources
    ) -> tuple[LastFit, list[Audience]]:
        """What to record once the fit has ended, and whom it is for."""
        learner, experience = self._learners[name], resources.experience
        record = await _beginning(self._ledger, self._settings.namespace, admitted=True)
        registry = await Registry.read(self._ledger, self._settings.namespace)
        last, due = registry.fits.get(name, LastFit()), list[Audience]()
        new, retracted = record.began_at - last.began_at, record.retractions != last.retractions
        if learner.quick or reason == "tasks":
            # Like a retraction, a late score may be on an episode of any age.
            changed = retracted or reason == "taught"
            due = await due_audiences(learner, experience, registry, new, changed)
        else:  # The retraction may not concern it, so its next regular fit is not put off.
            record = record.model_copy(update={"began_at": last.began_at})
        if retracted and not learner.quick and last.cursor is not None:
            outdated = await outdated_audiences(learner, experience, registry, last.cursor)
            due += [audience for audience in outdated if audience not in due]
        return record, due


async def fit_now(
    resources: Resources,
    learners: Mapping[str, Learner],
    tasks: Sequence[Task] | None,
    say: Callable[[str], None],
) -> list[Version]:
    """Lead the namespace for as long as it takes to fit each learner once."""
    settings, ledger = resources.settings, resources.ledger

    async def fit(fence: int) -> list[Version]:
        account = Account(ledger, settings, await ledger.charge(settings.namespace, {}))
        models, made = Models(resources.models, account), []
        for name, learner in learners.items():
            record = await _beginning(ledger, settings.namespace, admitted=False)
            try:
                for scope, inputs in await possible_scopes(learner, resources.experience, tasks):
                    terms = learner, (scope, tasks_of(learner)), inputs, say
                    made += await Fit(resources, models, fence, *terms).run()
            finally:
                await account.settle()
            await _record(resources, fence, {name: record})
        return made

    return await Leadership(ledger, settings.namespace, settings).lead(fit, say)


async def roll_back(ledger: Ledger, settings: Settings, say: Callable[[str], None]) -> Version:
    """Withdraw the named learners' latest promotion, and return that version.

    With none named, the default learners are left out, since theirs would nearly always be latest.
    """
    named = {each.target for each in make_learners(settings).values()}

    def among(version: Version) -> bool:
        return (
            version.target in named if settings.learners else version.target not in DEFAULT_LEARNERS
        )

    async def withdraw(fence: int) -> Version:
        registry, withdrawn = (await Registry.read(ledger, settings.namespace)).rolling_back(among)
        await ledger.publish(settings.namespace, fence, registry.documents())
        return withdrawn

    return await Leadership(ledger, settings.namespace, settings).lead(withdraw, say)


async def _failure_of(name: str, fit: Fit) -> str | None:
    """Run a fit. Only what would stop any of the leader's loops gets out of it."""
    try:
        await fit.run()
    except (HaltError, DeposedError):
        raise
    except Exception as error:
        expected = isinstance(error, SeasonedError)
        failure = str(error) if expected else f"{type(error).__name__}: {error}"
        log.warning("Training failed for %s: %s", name, failure, exc_info=not expected)
        return failure
    return None


async def _beginning(ledger: Ledger, namespace: str, admitted: bool) -> LastFit:
    """The record of a fit that begins now. `admitted` waits until its episodes are all stored."""
    finished, pace = await _finished_tasks(ledger, namespace), Pace()
    head = await ledger.head(namespace) if admitted else 0
    while (admission := (await View.read(ledger, namespace)).admission).cursor < head:
        await pace.rest(busy=False)
    return LastFit(
        began_at=finished,
        taught=admission.totals.taught,
        retractions=admission.retractions,
        cursor=admission.cursor,
    )


async def _finished_tasks(ledger: Ledger, namespace: str, view: View | None = None) -> int:
    counts = await ledger.counts(namespace)
    imitated = (view or await View.read(ledger, namespace)).admission.totals.imitated
    return counts["succeeded"] + counts["failed"] + counts["unscored"] + imitated


async def _record(resources: Resources, fence: int, fits: dict[str, LastFit]) -> None:
    async def ended(registry: Registry) -> Registry:
        return registry.model_copy(update={"fits": registry.fits | fits})

    await outlast(lambda: amend(resources, fence, ended), resources.settings)
