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

from seasoned.store.base import Vector

_WORDS = 8


class Sketch:
    def __init__(self, sample: Vector) -> None:
        # Some embedders put all texts on one side of most planes through the origin.
        self._centre: Vector = sample.mean(axis=0)
        self._codes = np.zeros((_WORDS, 1024), np.uint64)
        self._ids: list[str] = []
        self._columns: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._ids)

    def put(self, ids: Sequence[str], vectors: Vector) -> None:
        for id in ids:
            if self._columns.setdefault(id, len(self._ids)) == len(self._ids):
                self._ids.append(id)
        while len(self._ids) > self._codes.shape[1]:
            self._codes = np.hstack([self._codes, np.zeros_like(self._codes)])
        self._codes[:, [self._columns[id] for id in ids]] = self._encode(vectors).T

    def remove(self, id: str) -> None:
        if (column := self._columns.pop(id, None)) is None:
            return
        last = self._ids.pop()
        if last != id:
            self._ids[column], self._columns[last] = last, column
            self._codes[:, column] = self._codes[:, len(self._ids)]

    def shortlist(self, vector: Vector, size: int) -> list[str]:
        if size >= len(self._ids):
            return self._ids
        apart = np.zeros(len(self._ids), np.uint16)
        for row, word in zip(self._codes, self._encode(vector[None])[0], strict=True):
            apart += np.bitwise_count(row[: len(apart)] ^ word)
        bar = np.partition(apart, size - 1)[size - 1]
        near = np.flatnonzero(apart <= bar)
        return [self._ids[column] for column in near[np.argsort(apart[near])[:size]].tolist()]

    def _encode(self, vectors: Vector) -> NDArray[np.uint64]:
        sides = (vectors - self._centre) @ _planes(vectors.shape[1]) > 0
        return np.packbits(sides, axis=1).view(np.uint64)


@cache
def _planes(dimensions: int) -> Vector:
    """At right angles as far as there is room, which wastes fewer bits than chance does."""
    random, count = np.random.default_rng(0), 64 * _WORDS
    shape = dimensions, min(dimensions, count)
    blocks = [np.linalg.qr(random.normal(size=shape))[0] for _ in range(-(-count // dimensions))]
    return np.ascontiguousarray(np.hstack(blocks)[:, :count], np.float32)
