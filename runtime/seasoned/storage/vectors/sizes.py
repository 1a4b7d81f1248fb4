"""How many entries some filters can match at most, which spares a shard counts and empty searches.

Most recalls search for kinds of lesson that the namespace does not have.
"""

import math
from collections.abc import Collection, Sequence

from seasoned.storage.vectors.base import Entry, split_filter

_REMEMBERED = 256


class Sizes:
    """A bound may be too high, after a delete for example, but never too low."""

    def __init__(self) -> None:
        self._bounds: dict[tuple[str, ...], tuple[frozenset[str], int]] = {}
        """By filter, the labels that it requires, and its bound."""

    def at_most(self, labels: Sequence[str]) -> float:
        known = self._bounds.get(tuple(labels))
        return known[1] if known else math.inf

    def note(self, labels: Sequence[str], count: int) -> None:
        self._bounds[tuple(labels)] = frozenset(split_filter(labels)[0]), count
        if len(self._bounds) > _REMEMBERED:
            del self._bounds[next(iter(self._bounds))]

    def add(self, entries: Collection[Entry]) -> None:
        written = {label for entry in entries for label in entry.labels}
        for key, (required, count) in self._bounds.items():
            if required <= written:
                self._bounds[key] = required, count + len(entries)
