"""Submits a list of tasks no faster than they are done and learned from.

Workers never wait for the consolidator. The bound on how far memory lags is kept here instead.
"""

from array import array
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Protocol

from seasoned.core.batching import batched
from seasoned.core.concurrency import Pace, outlast
from seasoned.core.documents import Queue
from seasoned.core.errors import HaltError, QueueFullError
from seasoned.core.plugins import holdout_share
from seasoned.core.records import Result, Status, Task
from seasoned.core.settings import Settings
from seasoned.runner.on_disk import DiskDict
from seasoned.stats.lift.run import RunLift
from seasoned.storage.ledger.base import Ledger, TaskQueue
from seasoned.storage.view import View
from seasoned_client.schemas.lift import Lift

_UNFINISHED = ("queued", "running")
_PAGE = 256


class Observer(Protocol):
    def begin(self, label: str, total: int) -> None: ...

    def advance(self, results: Sequence[Result]) -> None: ...

    def measure(self, lift: Lift) -> None: ...

    def say(self, text: str) -> None: ...


async def each_result(ledger: TaskQueue, queue: str, ids: Iterable[str]) -> AsyncIterator[Result]:
    """The results of those tasks that the queue has, in the order of `ids`."""
    for page in batched(ids, _PAGE):
        known = await ledger.results(queue, page)
        for id in filter(known.__contains__, page):
            yield known[id]


async def known_results(ledger: TaskQueue, queue: str, ids: Iterable[str]) -> dict[str, Result]:
    return {result.id: result async for result in each_result(ledger, queue, ids)}


async def known_statuses(ledger: TaskQueue, queue: str, ids: Iterable[str]) -> dict[str, Status]:
    """It shares its keys with `ids`, so that it stays small for a long stream."""
    statuses: dict[str, Status] = {}
    for page in batched(ids, _PAGE):
        known = await ledger.results(queue, page)
        statuses |= {id: known[id].status for id in page if id in known}
    return statuses


class Feeder:
    def __init__(
        self, settings: Settings, ledger: Ledger, queue: Queue, observer: Observer
    ) -> None:
        self._settings, self._ledger, self._queue = settings, ledger, queue
        self._observer, self._window = observer, min(settings.window, settings.ledger.queue)
        self._tasks: Sequence[Task] = ()
        self._unread = array("I")
        """The places of the tasks after those that are waiting, the next one last."""
        self._waiting: deque[Task] = deque()
        """The next few of those still to submit."""
        self._errored: set[str] = set()
        self._open: dict[str, Task] = {}
        self._lift = RunLift(settings.profile()["model"], holdout_share(settings), settings.seed)

    async def open(self, tasks: Sequence[Task], label: str) -> bool:
        """Load the results of earlier runs. True if anything is left to do."""
        ledger, queue = self._ledger, self._queue.name
        strays = dict.fromkeys(await ledger.unfinished(queue))
        done, new, again = DiskDict[Result](), array("I"), array("I")
        for page in batched(enumerate(tasks), _PAGE):
            known = await ledger.results(queue, [task.id for _, task in page])
            for index, task in page:
                strays.pop(task.id, None)
                if (result := known.get(task.id)) is None:
                    new.append(index)
                elif result.status in _UNFINISHED:
                    self._open[task.id] = task
                elif result.status == "error":
                    self._errored.add(task.id)
                    again.append(index)
                else:
                    done[task.id] = result
        await ledger.withdraw(queue, list(strays))
        # Last, so that tasks which can never succeed do not stand in the way of the others.
        self._tasks, self._unread = tasks, (new + again)[::-1]
        self._read_ahead()
        self._observer.begin(label, len(tasks))
        self._tell(done.listed())
        return await self._unfinished()

    async def feed(self) -> None:
        """Return once every task has a result and the consolidator has learned from them all."""
        pace = Pace(gathering=True)
        while await outlast(self._unfinished, self._settings):
            busy = await outlast(self._collect, self._settings)
            busy |= await outlast(self._submit, self._settings)
            await pace.rest(busy)

    def _read_ahead(self) -> None:
        while self._unread and len(self._waiting) < self._window:
            self._waiting.append(self._tasks[self._unread[-1]])
            self._unread.pop()  # Only now, since a read from disk may fail and be tried again.

    async def _unfinished(self) -> bool:
        return bool(self._unread or self._waiting or self._open or await self._lag())

    async def _collect(self) -> bool:
        unfinished = set(await self._ledger.unfinished(self._queue.name))
        ended = [id for id in self._open if id not in unfinished]
        results = await self._ledger.results(self._queue.name, ended) if ended else {}
        lost = [self._open.pop(id) for id in ended if id not in results]  # In a Redis failover.
        self._waiting.extendleft(reversed(lost))
        finished = [result for result in results.values() if result.status not in _UNFINISHED]
        if not finished:
            return False
        self._tell(finished)
        for result in finished:
            del self._open[result.id]
        return True

    def _tell(self, results: Sequence[Result]) -> None:
        if not self._queue.frozen:
            self._lift.add(results)
            if lift := self._lift.lift():
                self._observer.measure(lift)
        self._observer.advance(results)

    async def _submit(self) -> bool:
        self._read_ahead()
        ledger, queue, window = self._ledger, self._queue.name, self._window
        room = min(window - len(self._open), len(self._waiting))
        if room > 0:
            room = min(room, window - len(self._open) - await self._lag())
        if room <= 0:
            return False
        batch = [self._waiting[index] for index in range(room)]
        try:
            if new := [task for task in batch if task.id not in self._errored]:
                await ledger.submit(queue, new)
            if again := [task.id for task in batch if task.id in self._errored]:
                await ledger.retry(queue, again)
        except QueueFullError as error:
            if self._queue.frozen and not self._open:  # Nothing ever trims an evaluation's journal.
                raise HaltError(str(error)) from error
            return False
        for task in batch:
            self._open[task.id] = self._waiting.popleft()
        return True

    async def _lag(self) -> int:
        if self._queue.frozen:
            return 0
        view = await View.read(self._ledger, self._queue.name)
        return await self._ledger.head(self._queue.name) - view.consolidated
