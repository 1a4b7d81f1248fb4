"""Listing the records that pass a filter: the newest, or the nearest to a text."""

import heapq
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from seasoned.core.errors import InputError
from seasoned.core.records import Episode, Outcome
from seasoned.experience.entries import Stored, agent_labels, metadata_labels
from seasoned.experience.provenance.echoes import texts_of
from seasoned.experience.provenance.lineage import Lineage
from seasoned.experience.search import Experience
from seasoned.storage.vectors.base import Entry, Query, Vector

Ending = Literal["succeeded", "failed", "unscored"]
Found = list[tuple[Stored, float | None]]
"""Each with its similarity, if it was searched for."""

_PAGE = 128
_SHORTLIST = 256
_PROBED = 16


@dataclass(frozen=True)
class Filter:
    kind: str
    state: str | None = None
    """Without one, any episode passes, but only an active case or lesson."""
    where: Mapping[str, str] = field(default_factory=dict)
    agent: str | None = None
    contains: str | None = None
    outcome: Ending | None = None
    since: datetime | None = None
    until: datetime | None = None
    further: tuple[str, ...] = ()
    """Any other labels that a record must have."""

    def __post_init__(self) -> None:
        for name in ("outcome", "since", "until"):
            if getattr(self, name) and self.kind != "episode":
                raise InputError(f"{name}: only episodes have one, so ask for kind=episode.")

    @property
    def labels(self) -> tuple[str, ...]:
        """The part of the filter that the store applies."""
        state = self.state or (None if self.kind == "episode" else "active")
        ending = None if self.outcome == "unscored" else self.outcome
        owner = *metadata_labels(self.where), *agent_labels(self.agent or "")
        return self.kind, *filter(None, (state, ending)), *owner, *self.further

    @property
    def needs_reading(self) -> bool:
        """Whether some records that have the labels may still not pass."""
        return bool(self.contains or self.since or self.until or self.outcome == "unscored")

    def passes(self, entry: Entry) -> bool:
        """Whether it passes all of the filter but `contains`."""
        return set(self.labels) <= set(entry.labels) and self.passes_summary(entry.summary)

    def passes_summary(self, summary: str) -> bool:
        if not (self.since or self.until or self.outcome == "unscored"):
            return True
        outcome = Outcome.model_validate_json(summary)
        early = self.since and outcome.ended < _seconds(self.since)
        late = self.until and outcome.ended >= _seconds(self.until)
        return not (early or late or (self.outcome == "unscored" and outcome.reward is not None))

    def passes_text(self, record: Stored) -> bool:
        if not self.contains:
            return True
        own = (record.task_id, record.instructions) if isinstance(record, Episode) else ()
        sought = self.contains.casefold()
        return any(sought in text.casefold() for text in (record.id, *own, *texts_of(record)))


class Place(NamedTuple):
    """A record's place in a listing. Newer records have greater ones."""

    born: int
    id: str


@dataclass(frozen=True)
class Page:
    records: list[Stored]
    next: Place | None
    """Pass it as `after` for the following page. None after the last."""
    read: int
    """How many records were looked at."""


async def browse(experience: Experience, wanted: Filter, text: str | None, limit: int) -> Found:
    """The newest records, or the nearest to `text`."""
    lineage = Lineage(experience.store, experience.namespace)
    if not text:
        return [(record, None) for record in (await newest(lineage, wanted, limit)).records]
    if await lineage.store.stamp(lineage.namespace) is None:
        return []
    await experience.open()
    [vector] = await experience.embed([text])
    return await _nearest(lineage, wanted, vector, limit)


async def newest(
    lineage: Lineage,
    wanted: Filter,
    limit: int,
    after: Place | None = None,
    most_read: int | None = None,
) -> Page:
    """With `most_read`, the page ends after about that many records, even if it is still empty."""
    found, read = list[tuple[Place, Stored]](), 0
    async for entries in _newest_first(lineage, wanted, after):
        places = {e.id: _place(e) for e in entries if wanted.passes_summary(e.summary)}
        ids = list(places) if wanted.contains else list(places)[: limit + 1 - len(found)]
        found += [(places[r.id], r) for r in await lineage.load(ids) if wanted.passes_text(r)]
        read += len(entries)
        if len(found) > limit:
            return Page([record for _, record in found[:limit]], found[limit - 1][0], read)
        if most_read and read >= most_read:
            return Page([record for _, record in found], _place(entries[-1]), read)
    return Page([record for _, record in found], None, read)


async def _nearest(lineage: Lineage, wanted: Filter, vector: Vector, limit: int) -> Found:
    store, asked = lineage.store, max(limit, _SHORTLIST if wanted.needs_reading else 0)
    [hits] = await store.search(lineage.namespace, [Query(vector, wanted.labels, asked)])
    similarity = {hit.id: hit.similarity for hit in hits if wanted.passes_summary(hit.summary)}
    records = [record for record in await lineage.load(similarity) if wanted.passes_text(record)]
    if len(records) < limit and len(hits) == asked:  # Those that pass lie farther off.
        similarity, records = {}, []
        async for entries in _newest_first(lineage, wanted, None):
            ids = [entry.id for entry in entries if wanted.passes_summary(entry.summary)]
            for entry in (await store.get(lineage.namespace, ids, whole=True)).values():
                if wanted.passes_text(record := await lineage.whole(entry)):
                    assert entry.vector is not None
                    similarity[record.id] = float(vector @ entry.vector)
                    records.append(record)
            records = heapq.nlargest(limit, records, key=lambda record: similarity[record.id])
    return [(record, similarity[record.id]) for record in records[:limit]]


async def _newest_first(
    lineage: Lineage, wanted: Filter, after: Place | None
) -> AsyncIterator[list[Entry]]:
    """The entries that have the filter's labels and lie about in its span of time, in pages."""
    store, size, more = lineage.store, _PAGE, True
    start = after.born if after else await _born_by(lineage, wanted.until)
    while more:
        page = await store.by_age(lineage.namespace, wanted.labels, size, newest=True, start=start)
        if more := len(page) == size:
            # The store may have cut between entries that were born together, so read those again.
            start = page[-1].born
            page = [entry for entry in page if entry.born > start]
            size = size if page else 2 * size
        if page := [entry for entry in page if after is None or _place(entry) < after]:
            if wanted.since and max(map(_ended, page)) < _seconds(wanted.since):
                return
            yield sorted(page, key=_place, reverse=True)


async def _born_by(lineage: Lineage, until: datetime | None) -> int | None:
    """A position past the episodes that ended before this time, found by bisection.

    Episodes are stored only roughly in the order in which they end, so each probe reads several.
    """

    async def probe(start: int | None) -> list[Entry]:
        return await lineage.store.by_age(lineage.namespace, ["episode"], _PROBED, True, start)

    if until is None or not (latest := await probe(None)):
        return None
    low, high = 0, latest[0].born
    while high - low > _PROBED:
        middle = (low + high) // 2
        if min(map(_ended, await probe(middle)), default=0) < _seconds(until):
            low = middle
        else:
            high = middle
    return high


def _place(entry: Entry) -> Place:
    return Place(entry.born, entry.id)


def _ended(episode: Entry) -> float:
    return Outcome.model_validate_json(episode.summary).ended


def _seconds(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
