"""What was in flight when an order came: episodes that were running, and reviews under way."""

from collections.abc import Container, Mapping, Sequence

from seasoned.entries import Stored, labelled
from seasoned.loops.admission import cases_of
from seasoned.provenance.lineage import Lineage
from seasoned.provenance.withdrawal import R, forgotten, quarantined
from seasoned.records import Committed, Episode, Event, Ordered, Revised
from seasoned.store.base import Entry

Events = Sequence[tuple[int, Event]]


async def screen(lineage: Lineage, events: Events) -> tuple[Events, set[str]]:
    """The events, with whatever is or stems from a withdrawn record withdrawn too.

    Also the cases that they must not bring back: the forgotten, and the roots of rollbacks.
    """
    withdrawn = await lineage.withdrawn(id for _, event in events for id in _named(event))
    barred = {
        id
        for id, entry in withdrawn.items()
        if "forgotten" in entry.labels or id in labelled(entry, "by")
    }
    known = await lineage.entries(
        item.id for _, event in events if isinstance(event, Revised) for item in event.items
    )
    return [(at, _screened(at, event, withdrawn, known)) for at, event in events], barred


def records_in(event: Event) -> Sequence[Stored]:
    if isinstance(event, Ordered):
        return ()
    return event.episodes if isinstance(event, Committed) else event.items


def _sources(record: Stored) -> Sequence[str]:
    return record.shown if isinstance(record, Episode) else record.parents


def _named(event: Event) -> list[str]:
    yielded = cases_of(event.episodes) if isinstance(event, Committed) else ()
    named = [id for record in records_in(event) for id in (record.id, *_sources(record))]
    return named + [case.id for case in yielded]


def _screened(
    position: int, event: Event, withdrawn: Mapping[str, Entry], known: Container[str]
) -> Event:
    def causes(record: Stored) -> list[Entry]:
        # An order has itself decided about whatever it could see.
        sources = () if record.id in known else _sources(record)
        late = [id for id in sources if id in withdrawn and withdrawn[id].position < position]
        return [withdrawn[id] for id in (record.id, *late) if id in withdrawn]

    if isinstance(event, Committed):  # One attempt shapes the next, so they go together.
        shared = [cause for episode in event.episodes for cause in causes(episode)]
        return Committed(episodes=tuple(_withdrawn(each, shared) for each in event.episodes))
    if isinstance(event, Revised):
        return Revised(items=tuple(_withdrawn(item, causes(item)) for item in event.items))
    return event


def _withdrawn(record: R, causes: Sequence[Entry]) -> R:
    if erased := [entry for entry in causes if "forgotten" in entry.labels]:
        return forgotten(record, {id for entry in erased for id in labelled(entry, "by")})
    by = [id for entry in causes for id in labelled(entry, "by")]
    return quarantined(record, by) if by else record
