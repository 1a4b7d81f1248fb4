"""The lists of episodes, cases and lessons. Each request reads a bounded number of records."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Literal

from markupsafe import Markup
from pydantic import BaseModel, Field, StringConstraints

from seasoned.core.errors import InputError
from seasoned.dashboard.markup import render
from seasoned.experience.entries import Stored, kind_of, metadata_labels, name_label
from seasoned.experience.episodes import episode_id
from seasoned.experience.provenance.listing import Ending, Filter, Found, Place, newest
from seasoned.gateway.groups import run_id
from seasoned.service.memory import MemoryService

Typed = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]

ROWS = 25
NEAREST = 50
MOST_READ = 1000
MOST_UNASKED = 10_000
"""A search that finds nothing asks whether to go on, each time that it has read this many."""

_ONLY = {
    "episode": ("failed", "succeeded", "unscored", "judged", "imported", "quarantined"),
    "lesson": ("pending", "retired", "quarantined"),
    "case": ("superseded", "retired", "quarantined"),
}
_ENDINGS: dict[str, Ending] = {"failed": "failed", "succeeded": "succeeded", "unscored": "unscored"}
_PAIR = re.compile(r"[\w.-]+=\S.*")
_BETWEEN_PAIRS = re.compile(r",\s*(?=[^,=\s]+=)")


class Asked(BaseModel):
    """The part of a list's address that follows `?`."""

    search: Typed = ""
    by: Literal["", "meaning"] = ""
    only: Typed = ""
    agent: Typed = ""
    where: Typed = ""
    since: datetime | None = None
    until: datetime | None = None
    related: Annotated[str, Field(pattern=r"^((shown|by|conversation|run):.{1,200})?$")] = ""
    """A label that ties the records to another one."""
    after: Annotated[str, Field(pattern=r"^([0-9]{1,15}-.{1,200})?$")] = ""
    searched: Annotated[int, Field(ge=0, lt=10**12)] = 0
    """How many records before `after` were read without a match."""


@dataclass(frozen=True)
class _Rows:
    found: Found
    next: Place | None = None
    note: str = ""
    searched: int = 0
    """If nothing was found, how many records have been read without a match."""
    problem: str = ""


async def listing(memory: MemoryService, kind: str, asked: Asked) -> Markup:
    try:
        rows = await _rows(memory, kind, asked)
    except InputError as error:  # It goes below the filters, which are needed to mend it.
        rows = _Rows([], problem=str(error))
    store = (await memory.lineage()).store
    query = asked.model_dump(mode="json", exclude={"after", "searched"})
    return render(
        "listing.html",
        kind=kind,
        asked=asked,
        query=query,
        narrowed=any(value for name, value in query.items() if name != "by"),
        rows=rows,
        next=rows.next and f"{rows.next.born}-{rows.next.id}",
        goes_on=rows.searched // MOST_UNASKED == asked.searched // MOST_UNASKED,
        choices=_ONLY[kind],
        pending=kind == "lesson" and await store.count(memory.namespace, ["lesson", "pending"]),
        settings=memory.service.settings,
    )


def metadata_in(text: str) -> dict[str, str]:
    """From `customer=acme, plan=free`."""
    metadata: dict[str, str] = {}
    for pair in _BETWEEN_PAIRS.split(text) if text.strip() else ():
        key, equals, value = map(str.strip, pair.partition("="))
        if not (key and equals) or metadata.setdefault(key, value) != value:
            raise InputError("Write metadata as KEY=VALUE, with one value for each key.")
    return metadata


async def _rows(memory: MemoryService, kind: str, asked: Asked) -> _Rows:
    wanted, search, note = _filter(kind, asked), asked.search, ""
    if pairs := await _pairs_in(memory, asked):
        further = (*wanted.further, *metadata_labels(pairs))
        wanted, search = replace(wanted, further=further), ""
        note = f"Showing {kind}s whose metadata has {asked.search}."
    named = await _named(memory, search, wanted) if search else {}
    first: Found = [] if asked.after else [(record, None) for record in named.values()]
    searched = 0
    if search and asked.by:
        found, following = await memory.browse(wanted, search, NEAREST), None
    else:
        born, _, id = asked.after.partition("-")
        after = Place(int(born), id) if asked.after else None
        wanted = replace(wanted, contains=search)
        page = await newest(await memory.lineage(), wanted, ROWS, after, MOST_READ)
        found, following = [(record, None) for record in page.records], page.next
        searched = 0 if found else asked.searched + page.read
        if following and len(found) < ROWS:
            note = f"Older {kind}s have not been searched yet."
    found = first + [row for row in found if row[0].id not in named]
    return _Rows(found, following, note, searched)


def _filter(kind: str, asked: Asked) -> Filter:
    only = "unscored" if asked.only == "awaited" else asked.only  # Its name in older addresses.
    if only and only not in _ONLY[kind]:
        raise InputError(f"only: it must be one of {', '.join(_ONLY[kind])}.")
    return Filter(
        kind,
        state=only if only and only not in _ENDINGS else None,
        where=metadata_in(asked.where),
        agent=asked.agent or None,
        outcome=_ENDINGS.get(only),
        since=asked.since,
        until=asked.until,
        further=(asked.related,) if asked.related else (),
    )


async def _pairs_in(memory: MemoryService, asked: Asked) -> dict[str, str]:
    """The metadata in a search for `customer=acme`. By meaning, it would find other customers."""
    if not _PAIR.fullmatch(asked.search):
        return {}
    with suppress(InputError):
        pairs, store = metadata_in(asked.search), (await memory.lineage()).store
        if asked.by or await store.count(memory.namespace, metadata_labels(pairs)):
            return pairs
    return {}


async def _named(memory: MemoryService, name: str, wanted: Filter) -> dict[str, Stored]:
    """The records with this id, and the episodes of the task, conversation or run so named."""
    lineage, ids = await memory.lineage(), [name, episode_id(name)]
    for result in (await memory.service.ledger.results(memory.namespace, [name])).values():
        ids += result.episodes[:ROWS]
    for label in name_label(name), f"conversation:{episode_id(name)}", f"run:{run_id(name)}":
        ids += [e.id for e in await lineage.store.by_age(memory.namespace, [label], ROWS, True)]
    entries = [entry for entry in (await lineage.entries(ids)).values() if kind_of(entry)]
    if wanted != Filter(wanted.kind):  # With no filter, a name finds a record of any kind or state.
        entries = [entry for entry in entries if wanted.passes(entry)]
    return {record.id: record for record in await lineage.load(entry.id for entry in entries)}
