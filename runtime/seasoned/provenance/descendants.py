"""What a rollback reaches: a record, the episodes that it shaped, and what came of those."""

from collections.abc import Container
from dataclasses import dataclass, field

from seasoned.entries import item_of
from seasoned.provenance.lineage import Lineage
from seasoned.records import Case
from seasoned.store.base import Entry


@dataclass
class Descendants:
    reached: dict[str, Entry]
    spared: set[str] = field(default_factory=set)
    beyond_depth: int = 0


async def descendants(lineage: Lineage, root: Entry, depth: int) -> Descendants:
    """A generation is the episodes that were shown the last one, and what they taught.

    The walk goes through quarantined records too, so it finds the same after a crash midway.
    """
    found, generation = Descendants({root.id: root}), [root.id]
    for left in range(depth, -1, -1):
        sources = generation
        while sources:  # A lesson's parent may be another item.
            taught = await lineage.having("parent", sources)
            fresh = {id: entry for id, entry in taught.items() if id not in found.reached}
            found.spared |= {id for id, entry in fresh.items() if _stands(entry, found.reached)}
            sources = [id for id, entry in fresh.items() if not _stands(entry, found.reached)]
            found.reached |= {id: fresh[id] for id in sources}
            generation = generation + sources
        shaped = await lineage.having("shown", generation)
        generation = [id for id in shaped if id not in found.reached]
        if not (left and generation):
            found.beyond_depth = len(generation)
            break
        found.reached |= {id: shaped[id] for id in generation}
    found.spared -= found.reached.keys()
    return found


def _stands(entry: Entry, reached: Container[str]) -> bool:
    """A case stands if its answer came from outside, or if an untouched episode found it too."""
    item = item_of(entry)
    if not isinstance(item, Case):
        return False
    return item.source == "correction" or any(id not in reached for id in item.parents)
