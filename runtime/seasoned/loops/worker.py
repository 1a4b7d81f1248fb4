"""The fast loop: claim tasks, run many at once, commit them.

A task may execute twice, but only the holder of its current lease can record it. A failure of
anything but the agent's answer goes back to the ledger as an error, and never becomes an episode.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from seasoned.errors import HaltError, OutageError, SeasonedError
from seasoned.lanes import Lane
from seasoned.ledger.base import Claim, Commit
from seasoned.loops.pacing import Pace, outlast, race, stop
from seasoned.loops.rollout import Solver
from seasoned.loops.view import View
from seasoned.models.metering import Account
from seasoned.parts import Parts
from seasoned.records import Result
from seasoned.text import clip

# A task whose lease lapsed this often may be what kills workers. It runs with no other beside it.
SUSPECT_LAPSES = 2

_ONLY_ONCE = "The task was started before, and its environment forbids running it twice."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Failure:
    cause: str


class Worker:
    def __init__(self, parts: Parts, lane: Lane, slots: int) -> None:
        self._settings, self._ledger = parts.settings, parts.ledger
        self._lane, self._slots = lane, slots
        self._account = Account(parts.ledger, parts.settings, parts.opening_usage)
        self._solver = Solver(parts, lane, self._account)
        self._held: dict[asyncio.Task[Commit | _Failure], Claim] = {}
        self._isolating = False

    async def run(self) -> None:
        """Work until cancelled or halted, then record what is finished and hand the rest back."""
        try:
            await outlast(self._account.settle, self._settings)
            await race(self._work(), self._keep_leases())
        finally:
            await stop(*self._held)
            with suppress(OutageError):  # The leases then lapse, to the same effect.
                await self._record()
                await self._hand_back()

    async def _work(self) -> None:
        pace = Pace()
        while True:
            busy = await outlast(self._record, self._settings)
            for running in [running for running in self._held if running.done()]:
                if running.cancelled():  # Its lease was lost.
                    del self._held[running]
                elif halt := running.exception():
                    raise halt
            busy |= await outlast(self._refill, self._settings)
            if self._held:
                pause = pace.pause(busy) if len(self._held) < self._slots else None
                await asyncio.wait(self._held, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            else:
                await pace.rest(busy)

    async def _refill(self) -> bool:
        if len(self._held) == self._slots or (self._isolating and self._held):
            return False
        lane, free = self._lane.name, self._slots - len(self._held)
        view = await View.read(self._ledger, self._settings.namespace)
        claims = await self._ledger.claim(lane, free, self._settings.lease_seconds)
        suspects = [claim for claim in claims if claim.lapses >= SUSPECT_LAPSES]
        self._isolating = bool(suspects)
        if suspects:
            alone = [] if self._held else suspects[:1]
            await self._ledger.release(lane, [claim for claim in claims if claim not in alone])
            claims = alone
        for claim in claims:
            self._held[asyncio.create_task(self._execute(claim, view))] = claim
        return bool(claims)

    async def _execute(self, claim: Claim, view: View) -> Commit | _Failure:
        repeatable = self._solver.environment.repeatable
        if claim.deliveries > 1 and not repeatable:
            return _given_up(claim, _ONLY_ONCE)
        try:
            result, episodes = await self._solver.solve(claim.task, view)
            # Text that cannot be stored must fail this task, not the batch that it is committed in.
            for record in (result, *episodes):
                record.model_dump_json()
        except HaltError:
            raise
        except Exception as error:
            expected = isinstance(error, SeasonedError)
            log.warning("Task %r failed: %s", claim.task.id, error, exc_info=not expected)
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            cause = clip(cause, 2000).encode(errors="replace").decode()
            return _Failure(cause) if repeatable else _given_up(claim, cause)
        return Commit(claim, result, episodes)

    async def _record(self) -> bool:
        """Commit everything that has finished, in one trip. Safe to repeat after an outage."""
        ended = {
            running: running.result()
            for running in self._held
            if running.done() and not running.cancelled() and running.exception() is None
        }
        if not ended:
            return False
        await self._account.settle()
        commits = [outcome for outcome in ended.values() if isinstance(outcome, Commit)]
        positions = await self._ledger.commit(self._lane.name, commits) if commits else []
        for running, outcome in ended.items():
            if isinstance(outcome, _Failure):
                claim = self._held[running]
                delay = self._settings.retry_seconds * 2 ** min(claim.deliveries - 1, 5)
                await self._ledger.fail(self._lane.name, claim, outcome.cause, delay)
        for running in ended:
            del self._held[running]
        if not self._lane.frozen:
            await self._log(commits, positions)
        return True

    async def _log(self, commits: Sequence[Commit], positions: Sequence[int | None]) -> None:
        episodes = [
            (position, episode)
            for commit, position in zip(commits, positions, strict=True)
            if position
            for episode in commit.episodes
        ]
        try:
            await self._solver.experience.insert(episodes)
        except OutageError as error:
            log.warning("Episodes were left for the consolidator to store: %s", error)

    async def _keep_leases(self) -> None:
        seconds = self._settings.lease_seconds
        while True:
            await asyncio.sleep(seconds / 3)
            if not (held := dict(self._held)):
                continue
            with suppress(OutageError):  # If it lasts, the commit is fenced off.
                kept = await self._ledger.renew(self._lane.name, list(held.values()), seconds)
                for running, ours in zip(held, kept, strict=True):
                    if not ours:
                        running.cancel()

    async def _hand_back(self) -> None:
        claims = list(self._held.values())
        self._held.clear()
        if self._solver.environment.repeatable:
            await self._ledger.release(self._lane.name, claims)
        else:
            await self._ledger.commit(
                self._lane.name, [_given_up(claim, _ONLY_ONCE) for claim in claims]
            )
        await self._account.settle()


def _given_up(claim: Claim, cause: str) -> Commit:
    task = claim.task
    return Commit(claim, Result(id=task.id, input=task.input, status="error", error=cause), ())
