"""A proxied request is embedded once: the API leaves the vector for the consolidator.

It lies in a TTL entry beside the turn's guidance, so whatever erases that erases it too. If the
entry has gone, the consolidator embeds the request itself.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable

import numpy as np

from seasoned.core.documents import RECALL_RECORDS
from seasoned.core.records import Committed, Episode, Event, digest
from seasoned.experience.search import Experience
from seasoned.storage.ledger.base import KeyValue, TtlEntries

_SECONDS = 60


def vector_entry(experience: Experience, turn: Episode) -> TtlEntries:
    """Nothing, unless this process has just embedded the turn's request."""
    if (vector := experience.cached(turn.reads[0].state)) is None:
        return {}
    return {_key(experience, turn): (b64encode(vector.astype("<f4").data).decode(), _SECONDS)}


async def take_vectors(ledger: KeyValue, experience: Experience, events: Iterable[Event]) -> None:
    """Cache the vectors that were left for these events' new turns."""
    texts = {
        _key(experience, episode): episode.reads[0].state
        for event in events
        if isinstance(event, Committed) and not event.earlier
        for episode in event.episodes
        if episode.origin == "proxied"
    }
    found = await ledger.ttl_entries(experience.namespace, list(texts)) if texts else {}
    for key, entry in found.items():
        experience.cache(texts[key], np.frombuffer(b64decode(entry.body), "<f4"))


def _key(experience: Experience, turn: Episode) -> str:
    name = digest(experience.embedder.name, turn.reads[0].state)
    return f"{RECALL_RECORDS}{turn.conversation or turn.id}/vector/{name}"
