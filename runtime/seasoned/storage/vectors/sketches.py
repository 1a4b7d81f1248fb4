"""A shard's sketches, one for each set of labels that is searched among many entries.

Each search adds one page to a sketch that is being filled, so that none waits long.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from seasoned.storage.vectors.base import Entry, Vector, passes
from seasoned.storage.vectors.sketch import Sketch

MOST_SKETCHES = 256

ReadPage = Callable[[Sequence[str], int | None], tuple[list[int], Vector, int | None]]
"""For some labels and a start: a page's points, their vectors, and the next page's start."""


@dataclass
class _Slot:
    ready: Sketch | None = None
    filling: Sketch | None = None
    start: int | None = None
    """Where the next page for `filling` starts."""
    allowance: int = 0
    """Writes left before `ready` is replaced, since its centre drifts from the entries."""

    def sketches(self) -> list[Sketch]:
        return [each for each in (self.ready, self.filling) if each]


class Sketches:
    def __init__(self) -> None:
        self._slots: dict[frozenset[str], _Slot] = {}

    def find(
        self, labels: Sequence[str], needed: Callable[[Sequence[str]], bool], read: ReadPage
    ) -> Sketch | None:
        """The labels' sketch, once one is complete. It serves on while its successor fills."""
        key = frozenset(labels)
        if key not in self._slots and (len(self._slots) >= MOST_SKETCHES or not needed(labels)):
            return None
        slot = self._slots.setdefault(key, _Slot())
        if slot.allowance <= 0:
            ids, vectors, following = read(labels, slot.start)
            if ids:
                slot.filling = slot.filling or Sketch(vectors)
                slot.filling.put(ids, vectors)
            slot.start = following
            if following is None:
                slot.ready, slot.filling = slot.filling, None
                slot.allowance = slot.ready.size if slot.ready else 0
                if not slot.ready:
                    del self._slots[key]
        return slot.ready

    def put(self, entries: Mapping[int, Entry]) -> None:
        for labels, slot in list(self._slots.items()):
            if fitting := {point: e.vector for point, e in entries.items() if passes(e, labels)}:
                for sketch in slot.sketches():
                    sketch.put(list(fitting), np.array(list(fitting.values())))
                slot.allowance -= len(fitting)
                # Nobody searches it any more, or its successor would have been finished by now.
                if slot.ready and -slot.allowance > slot.ready.size // 3:
                    del self._slots[labels]

    def remove(self, points: Sequence[int]) -> None:
        for slot in self._slots.values():
            for sketch in slot.sketches():
                for point in points:
                    sketch.remove(point)
