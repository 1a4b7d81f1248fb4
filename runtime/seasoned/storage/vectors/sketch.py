"""Shortlists for searches of many entries, which would otherwise cost Edge time for each of them.

Every vector is cut down to the side that it lies on of 512 random planes. Vectors that agree on
most are near each other, and counting that is far quicker than Edge's filtered scan. Edge then
scores the shortlist exactly, so a sketch can miss an entry but never misjudge one.

Edge's own index is not used, since building it holds the GIL for a minute at 100,000 entries.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from seasoned.storage.vectors.base import Vector

_WORDS, _FIRST_WORDS = 8, 3
_LEAST_STRIDE, _SHARE_KEPT = 8, 0.02

Distances = NDArray[np.unsignedinteger]


class Sketch:
    def __init__(self, sample: Vector) -> None:
        # Some embedders put all texts on one side of most planes through the origin.
        self._centre: Vector = sample.mean(axis=0)
        # Every search reads the first words of all entries, and the other words of only a few.
        self._first = np.zeros((_FIRST_WORDS, 1024), np.uint64)
        self._rest = np.zeros((1024, _WORDS - _FIRST_WORDS), np.uint64)
        self._ids = np.zeros(1024, np.int64)
        self._places: dict[int, int] = {}

    @property
    def size(self) -> int:
        return len(self._places)

    def put(self, ids: Sequence[int], vectors: Vector) -> None:
        places = [self._places.setdefault(id, self.size) for id in ids]
        while self.size > len(self._ids):
            self._first, self._ids = np.tile(self._first, 2), np.tile(self._ids, 2)
            self._rest = np.tile(self._rest, (2, 1))
        first, rest = np.hsplit(self._encode(vectors), [_FIRST_WORDS])
        self._ids[places], self._first[:, places], self._rest[places] = ids, first.T, rest

    def remove(self, id: int) -> None:
        place, last = self._places.pop(id, None), self.size
        if place is not None and place != last:
            self._ids[place], self._rest[place] = self._ids[last], self._rest[last]
            self._first[:, place] = self._first[:, last]
            self._places[int(self._ids[place])] = place

    def shortlist(self, vector: Vector, size: int) -> list[int]:
        """About this many, since those that tie with the last are in it too."""
        code, count = self._encode(vector[None])[0], self.size
        # The first words rule most entries out, and a sample tells where to draw that line.
        rough = _apart(self._first[:, :count], code[:_FIRST_WORDS], np.uint8)
        stride = max(_LEAST_STRIDE, int(count * _SHARE_KEPT) // size)
        kept = np.flatnonzero(rough <= _bar(rough[::stride], size))
        apart = _apart(self._rest.take(kept, axis=0).T, code[_FIRST_WORDS:], np.uint16)
        apart += rough.take(kept)
        near = np.flatnonzero(apart <= _bar(apart, size))
        if len(near) > 2 * size:  # Many copies of one vector.
            near = near[np.argsort(apart[near])[:size]]
        ids: list[int] = self._ids[kept[near]].tolist()
        return ids

    def _encode(self, vectors: Vector) -> NDArray[np.uint64]:
        sides = (vectors - self._centre) @ _planes(vectors.shape[1]) > 0
        return np.packbits(sides, axis=1).view(np.uint64)


def _apart(rows: NDArray[np.uint64], code: NDArray[np.uint64], kind: type) -> Distances:
    apart: Distances = np.zeros(rows.shape[1], kind)
    for row, word in zip(rows, code, strict=True):
        apart += np.bitwise_count(row ^ word)
    return apart


def _bar(apart: Distances, size: int) -> int:
    """The distance within which `size` of them lie. Too few of them rule nothing out."""
    if len(apart) <= size:
        return 64 * _WORDS
    return int(np.bincount(apart).cumsum().searchsorted(size, side="right"))


@cache
def _planes(dimensions: int) -> Vector:
    """At right angles as far as there is room, which wastes fewer bits than chance does."""
    random, count = np.random.default_rng(0), 64 * _WORDS
    shape = dimensions, min(dimensions, count)
    blocks = [np.linalg.qr(random.normal(size=shape))[0] for _ in range(-(-count // dimensions))]
    return np.ascontiguousarray(np.hstack(blocks)[:, :count], np.float32)
