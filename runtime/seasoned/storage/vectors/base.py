"""The contract that every store keeps.

A store holds spaces, one per namespace, that never mix. It knows labels and vectors, and leaves
their meaning to `seasoned.experience.search`. Every method raises OutageError if the store cannot
be reached or written. A space that does not exist reads as empty.
"""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seasoned.core.records import FORMAT_VERSION, Record

Vector = NDArray[np.float32]

_OPTIONAL = "?"
_AGED_AT_ONCE = 1024


class Stamp(Record):
    """The embedder and format of a space, which are checked before it is read."""

    embedder: str
    dimensions: int
    format: int = FORMAT_VERSION


@dataclass(frozen=True)
class Entry:
    id: str
    labels: tuple[str, ...]
    born: int
    """The journal position at which it first appeared."""
    position: int
    """The journal position of its latest change."""
    summary: str
    """The small part, which every read returns."""
    detail: str = ""
    """The part that may be large. Only `get` and `scan` return it, and only with `whole`."""
    vector: Vector | None = None
    """Of unit length. Needed to write; returned only with `whole`."""
    terms: tuple[int, ...] = ()
    """Its sparse vector: distinct numbers under 2**32, in order. Returned only with `whole`."""


@dataclass(frozen=True)
class Query:
    vector: Vector
    labels: tuple[str, ...]
    """An entry must have all of them, but see `optional`."""
    limit: int
    born_after: int = 0
    terms: tuple[int, ...] = ()
    """If given, the hits are the entries that share the most of these, a rare one counting more."""


class Hit(NamedTuple):
    """A search result. It is kept small, since one recall makes about a hundred."""

    id: str
    born: int
    summary: str
    similarity: float


@dataclass(frozen=True)
class Page:
    entries: list[Entry]
    next: str | None
    """Pass it as `start` for the following page; None after the last."""


class Store(Protocol):
    async def create(self, space: str, stamp: Stamp) -> Stamp:
        """Make the space unless it exists, and return the stamp that it has.

        An earlier format in that stamp is first raised, so that an older release stays out.
        """

    async def stamp(self, space: str) -> Stamp | None: ...

    async def insert(self, space: str, entries: Sequence[Entry]) -> None:
        """Add entries, never over an existing id. They are searchable on return."""

    async def apply(self, space: str, entries: Sequence[Entry]) -> None:
        """Write entries whole, never over one with the same or a later `position`."""

    async def delete(self, space: str, ids: Sequence[str]) -> None: ...

    async def rewind(self, space: str, position: int) -> None:
        """Lower every later `position` to this one, so that changes after it apply again."""

    async def search(self, space: str, queries: Sequence[Query]) -> list[list[Hit]]:
        """For each query, the nearest entries by cosine, in order. Of many, it may miss a few.

        Hits that were chosen by terms have their cosines too, and are in that order. A server's
        space from before format 2 keeps no terms until it is replaced.
        """

    async def get(
        self, space: str, ids: Sequence[str], whole: bool = False
    ) -> dict[str, Entry]: ...

    async def scan(
        self, space: str, labels: Sequence[str], limit: int, start: str | None, whole: bool = False
    ) -> Page:
        """Page through the entries that have all the labels, in a fixed but arbitrary order."""

    async def by_age(
        self, space: str, labels: Sequence[str], limit: int, newest: bool, start: int | None = None
    ) -> list[Entry]:
        """The newest or the oldest entries that have all the labels, by `born`.

        With `start`, they begin at that `born`. Entries that were born together come in any order.
        """

    async def count(self, space: str, labels: Sequence[str]) -> int: ...

    async def flush(self, space: str) -> None:
        """Return once every earlier write would survive a power cut."""

    async def purge(self, space: str, seconds: float) -> None:
        """Remove overwritten and deleted text from the store's files, if it is embedded.

        That begins after `seconds`. Closing the store finishes it, even after a crash.
        """

    async def replace(self, space: str, source: str) -> None:
        """Give `space` the entries and stamp of `source`, which then no longer exists.

        After a crash at any point, `space` is wholly old or wholly new.
        """

    async def drop(self, space: str) -> None: ...

    async def close(self) -> None: ...


def optional(label: str) -> str:
    """For any filter: an entry that has the label `name` must also have this `name:value`."""
    return _OPTIONAL + label


def split_filter(labels: Collection[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The labels that an entry must have, and the `optional` ones, each after its name."""
    required = [label for label in labels if not label.startswith(_OPTIONAL)]
    others = [label[1:] for label in labels if label.startswith(_OPTIONAL)]
    return required, [(label.partition(":")[0], label) for label in others]


def passes(entry: Entry, labels: Collection[str]) -> bool:
    """Whether a filter of these labels lets the entry through."""
    required, others = split_filter(labels)
    required += [label for name, label in others if name in entry.labels]
    return all(label in entry.labels for label in required)


async def newest_entries(
    store: Store, space: str, labels: Sequence[str], limit: int
) -> list[Entry]:
    """`by_age` for any limit. It reads pages, so that the embedded store's other users get in."""
    found: dict[str, Entry] = {}
    start, ties = None, 0
    while len(found) < limit:
        # A page begins with those that were born at `start`, some of which the last page had.
        size = ties + min(limit - len(found), _AGED_AT_ONCE)
        page = await store.by_age(space, labels, size, True, start)
        found |= {entry.id: entry for entry in page}
        if len(page) < size:
            break
        start = page[-1].born
        ties = sum(entry.born == start for entry in page)
    return list(found.values())[:limit]


async def scan_pages(
    store: Store, space: str, labels: Sequence[str], size: int, whole: bool = False
) -> AsyncIterator[list[Entry]]:
    """Every entry that has these labels, in pages that are never empty."""
    start = None
    while True:
        page = await store.scan(space, labels, size, start, whole)
        if page.entries:
            yield page.entries
        if (start := page.next) is None:
            return
