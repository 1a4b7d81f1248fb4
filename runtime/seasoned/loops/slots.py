"""One process's room for tasks in flight, shared fairly among the lanes that it works on."""

from collections import Counter
from itertools import count


class Slots:
    def __init__(self, total: int) -> None:
        self.total = total
        self.open = True
        self.waiting: set[str] = set()
        """The lanes known to have queued tasks. Room is kept for them until they ask."""
        self.isolating: str | None = None
        """The lane, if any, that has a task to run with no other beside it."""
        self._held: Counter[str] = Counter()
        self._served: dict[str, int] = {}
        self._turns = count(1)

    @property
    def in_use(self) -> int:
        return self._held.total()

    def held_by_others(self, lane: str) -> int:
        return self.in_use - self._held[lane]

    def reserve(self, lane: str) -> int:
        """Each free slot goes to the lane that holds fewest, and then has waited longest."""
        rivals = self._rivals(lane) if self.open else set()
        if lane not in rivals:
            return 0
        held = {name: self._held[name] for name in rivals}
        for _ in range(self.total - self.in_use):
            held[min(held, key=lambda name: (held[name], self._served.get(name, 0), name))] += 1
        if granted := held[lane] - self._held[lane]:
            self._held[lane], self._served[lane] = held[lane], next(self._turns)
        return granted

    def _rivals(self, lane: str) -> set[str]:
        rivals, isolating = self.waiting | {lane}, self.isolating
        if isolating is None:
            return rivals
        if self._held[isolating]:
            return set()
        # Between two tasks that run alone, every other lane gets one turn.
        last = self._served.get(isolating, 0)
        owed = {name for name in rivals if self._served.get(name, 0) < last}
        return owed or (set() if self.in_use else {isolating})

    def hold(self, lane: str, tasks: int) -> None:
        self._held[lane] = tasks

    def leave(self, lane: str) -> None:
        del self._held[lane]
        self._served.pop(lane, None)
        self.waiting.discard(lane)
        if self.isolating == lane:
            self.isolating = None
