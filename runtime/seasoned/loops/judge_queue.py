"""The turns that were sampled for the judge, in the order in which they are due.

They are TTL entries that hold only an id. So the judge never holds up the journal's trimming, and
a queue that nobody reads expires.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from seasoned.core.records import Committed, Episode, Event, digest
from seasoned.core.settings import Settings
from seasoned.storage.ledger.base import ConditionalWrite, KeyValue

LATEST_SECONDS = 3600.0
"""A turn that has been due for this long is skipped, so that a slow judge sees recent ones."""

_PREFIX = "judge/"
# A turn that ends in a tool call is usually waiting for its result. But some answers are calls.
_TOOL_SECONDS = 600.0


@dataclass(frozen=True)
class Queued:
    key: str
    episode: str
    due: float


class JudgeQueue:
    def __init__(self, settings: Settings, ledger: KeyValue) -> None:
        self._settings, self._ledger, self._namespace = settings, ledger, settings.namespace

    async def add(self, events: Iterable[Event]) -> None:
        """Queue the sampled turns among these events. The same events again change nothing."""
        due: list[tuple[float, str]] = []
        for event in events:
            if not (isinstance(event, Committed) and self._is_sampled(turn := event.episodes[0])):
                continue
            if event.earlier is None or event.earlier.change in ("recorded", "continued"):
                due.append((self.due_at(turn), turn.id))
            if event.earlier is None and turn.previous:  # It has its next message now.
                due.append((turn.created + turn.seconds, turn.previous))
        seconds = self._settings.judge.wait_seconds + 2 * LATEST_SECONDS
        entries = {_key(at, id): (id, seconds) for at, id in due}
        if entries:
            await self._ledger.write_if(self._namespace, [ConditionalWrite(ttl_entries=entries)])

    async def due(self, limit: int) -> list[Queued]:
        return [each for each in await self._first(limit) if each.due <= time.time()]

    async def next_due(self) -> float:
        return min((each.due for each in await self._first(1)), default=math.inf)

    async def remove(self, queued: Iterable[Queued], handled: Iterable[Episode]) -> None:
        """A turn that its next message brought forward loses its later place too."""
        later = (_key(self.due_at(turn), turn.id) for turn in handled)
        for key in {*(each.key for each in queued), *later}:
            await self._ledger.discard_ttl_entries(self._namespace, key)

    def due_at(self, turn: Episode) -> float:
        """When the turn is judged if no message follows it, rounded as in its key."""
        wait = self._settings.judge.wait_seconds if turn.origin == "proxied" else 0.0
        if turn.origin == "proxied" and turn.messages and turn.messages[-1].tool_calls:
            wait = max(wait, _TOOL_SECONDS)
        return round(turn.created + turn.seconds + wait, 3)

    async def _first(self, limit: int) -> list[Queued]:
        found = await self._ledger.scan_ttl_entries(self._namespace, _PREFIX, "", limit)
        return [Queued(key, id, float(key.split("/")[1])) for key, id in found.items()]

    def _is_sampled(self, turn: Episode) -> bool:
        """Turns with one holdout draw are sampled together, since they make one term."""
        chance = Random(digest("judge", self._settings.seed, turn.draw or turn.id)).random()
        readable = not turn.media  # Only the digests of pictures and files are stored.
        return turn.measured and readable and not turn.side and chance < self._settings.judge.share


def _key(due: float, episode: str) -> str:
    return f"{_PREFIX}{due:017.3f}/{episode}"
