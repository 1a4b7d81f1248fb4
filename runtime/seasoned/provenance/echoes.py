"""What forgetting reaches: a record, what it is a copy of, and relatives that repeat its words.

Only words that are rare in the namespace count. Otherwise every answer that shares a `SELECT` with
a forgotten case would go with it.
"""

import re
from collections.abc import Iterable, Iterator

from seasoned.entries import Stored, labelled, record_of
from seasoned.provenance.lineage import Lineage
from seasoned.records import Case, Episode, Lesson, digest
from seasoned.store.base import Entry

_EPISODES_SAMPLED = 256


async def echoes(lineage: Lineage, root: Entry) -> list[str]:
    """The root comes first. Tombstones that an interrupted try left are walked through."""
    record = record_of(root)
    marked = await lineage.having("by", [root.id])
    tombstones = [id for id, entry in marked.items() if "forgotten" in entry.labels]
    reached = dict.fromkeys([root.id, *tombstones, *await _copies(lineage, record)])
    rare = await _rare_words(lineage, record)
    examined, frontier = set(reached), list(reached)
    while rare and frontier:
        upstream, downstream = await _relatives(lineage, frontier)
        frontier = []
        for relatives, shaped in ((upstream, False), (downstream, True)):
            async for page in lineage.records(id for id in relatives if id not in examined):
                frontier += [each.id for each in page if rare & _repeated(each, shaped)]
                examined.update(each.id for each in page if not shaped)
        examined.update(frontier)
        reached |= dict.fromkeys(frontier)
    return list(reached)


async def _copies(lineage: Lineage, record: Stored) -> Iterable[str]:
    """A case and its episodes hold the same text."""
    if isinstance(record, Case):
        return await lineage.entries(record.parents)
    taught = await lineage.having("parent", [record.id])
    return [id for id, entry in taught.items() if "case" in entry.labels]


async def _relatives(lineage: Lineage, ids: list[str]) -> tuple[list[str], list[str]]:
    """Parents, children and episodes of the same input; and the episodes that were shown these."""
    entries = (await lineage.entries(ids)).values()
    parents = [id for entry in entries for id in labelled(entry, "parent")]
    inputs = [text for e in entries if "forgotten" not in e.labels for text in labelled(e, "input")]
    family = [
        *parents,
        *await lineage.having("parent", ids),
        *await lineage.having("input", inputs),
    ]
    return family, list(await lineage.having("shown", ids))


async def _rare_words(lineage: Lineage, record: Stored) -> set[str]:
    """Those of its words that no other recent task had, short of being shown memory."""
    rare = _words(_texts(record))
    sources = await lineage.entries([record.id] if isinstance(record, Episode) else record.parents)
    own = {text for entry in sources.values() for text in labelled(entry, "input")}
    own |= set() if isinstance(record, Lesson) else {digest(record.input)}
    newest = await lineage.store.by_age(lineage.namespace, ["episode"], _EPISODES_SAMPLED, True)
    async for page in lineage.records(e.id for e in newest if own.isdisjoint(labelled(e, "input"))):
        for episode in page:
            assert isinstance(episode, Episode)
            rare -= _words(_given(episode) if episode.shown else _texts(episode))
    return rare


def _repeated(record: Stored, shaped: bool) -> set[str]:
    """What an episode's own task said is no echo of what the episode was shown."""
    words = _words(_texts(record))
    return words - _words(_given(record)) if shaped and isinstance(record, Episode) else words


def _given(episode: Episode) -> list[str]:
    return [episode.input, episode.messages[0].content, episode.correction or ""]


def _texts(record: Stored) -> Iterator[str]:
    yield from record.metadata.values()
    if record.state == "forgotten":
        return
    if isinstance(record, Case):
        yield from (record.input, record.prompt, record.answer, record.steps)
    elif isinstance(record, Lesson):
        yield from (record.key, record.scenario, record.content, *record.keywords)
    else:
        yield from (*_given(record), record.output, record.feedback)
        yield from (note.text for read in record.reads for note in read.notes)
        for message in record.messages:
            yield from (message.content, *(call.arguments for call in message.tool_calls))


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in re.findall(r"\w+", text.casefold())}
