"""The cascade's state in the ledger, which every worker and API replica shares.

Each change is a conditional write, so no two processes spend the same budget. The entries hold
numbers and digests, and no text.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import random
from typing import Any, TypeVar

from pydantic import TypeAdapter

from seasoned.core.batching import Batcher
from seasoned.core.documents import CASCADE, Promise
from seasoned.core.errors import IsolatedError
from seasoned.core.records import Role, Usage
from seasoned.experience.cascade.tiers import EXECUTOR
from seasoned.stats.cascade.budget import Budget
from seasoned.stats.cascade.trust import Cause, Trust
from seasoned.storage.ledger.base import ConditionalWrite, KeyValue

T = TypeVar("T")

_DAY = 86_400.0
_TOTALS_SECONDS, _TRUST_SECONDS = 36_500 * _DAY, 30 * _DAY
_TRIES, _PAUSE_SECONDS = 12, 0.002
_RECENT_TASKS = 200


@dataclass
class Forgone:
    """Sums over the audits, each weighted by the served answers that it stands for."""

    weight: float = 0.0
    prompt_tokens: float = 0.0
    completion_tokens: float = 0.0
    seconds: float = 0.0

    def add(self, weight: float, usage: Usage, seconds: float) -> None:
        self.weight += weight
        self.prompt_tokens += weight * usage.prompt_tokens
        self.completion_tokens += weight * usage.completion_tokens
        self.seconds += weight * seconds


@dataclass
class Totals:
    """One promise's, over a namespace."""

    opening_usage: dict[Role, Usage] = field(default_factory=dict)
    """What the namespace had used before the promise's first task."""
    budget: Budget = field(default_factory=Budget)
    answered: dict[str, int] = field(default_factory=dict)
    """By tier, the executor included."""
    recent_share: float = 0.0
    """Of the tasks that skipped the executor, as a moving average."""
    disagreed: int = 0
    """Audits that were seen to."""
    shadowed: int = 0
    shadowed_wrong: int = 0
    """In shadow mode, the answers that would have been served are all compared."""
    forgone: Forgone = field(default_factory=Forgone)
    seconds: float = 0.0
    """Spent on asking the cheaper tiers."""
    alerts: dict[str, tuple[Cause, float]] = field(default_factory=dict)
    """By audience, why it has backed off, and the time of its latest task."""

    def count(self, tier: str) -> None:
        self.answered[tier] = self.answered.get(tier, 0) + 1
        tasks = min(sum(self.answered.values()), _RECENT_TASKS)
        self.recent_share += ((tier != EXECUTOR) - self.recent_share) / tasks


Change = Callable[[Totals, Trust], T]

_TOTALS, _TRUST = TypeAdapter(Totals), TypeAdapter(Trust)


class Books:
    """An audience is one agent, or the tasks of one environment, within one scope."""

    def __init__(self, ledger: KeyValue, namespace: str, promise: Promise) -> None:
        self._ledger, self._namespace = ledger, namespace
        self._key = f"{CASCADE}{'shadow' if promise.shadow else 'live'}/{promise.target}"
        self._apply = Batcher(self._apply_all)

    async def read(self, audience: str = "") -> tuple[Totals, Trust]:
        bodies = await self._bodies([audience])
        trust = _TRUST.validate_json(bodies[_trust_key(audience)] or "{}")
        return _TOTALS.validate_json(bodies[self._key] or "{}"), trust

    async def change(self, audience: str, change: Change[T]) -> T:
        """Apply `change` durably. It is called again if another process wrote first."""
        result: T = await self._apply((audience, change))
        return result

    async def _apply_all(self, changes: list[tuple[str, Change[Any]]]) -> list[Any]:
        for tried in range(_TRIES):
            bodies = await self._bodies([audience for audience, _ in changes])
            totals = _TOTALS.validate_json(bodies[self._key] or "{}")
            if bodies[self._key] is None:
                totals.opening_usage = await self._ledger.charge(self._namespace, {})
            trusts = {
                key: _TRUST.validate_json(body or "{}")
                for key, body in bodies.items()
                if key != self._key
            }
            results = [change(totals, trusts[_trust_key(audience)]) for audience, change in changes]
            entries = {
                key: (_TRUST.dump_json(trust).decode(), _TRUST_SECONDS)
                for key, trust in trusts.items()
            }
            entries[self._key] = _TOTALS.dump_json(totals).decode(), _TOTALS_SECONDS
            write = ConditionalWrite(ttl_entries=entries, expected=bodies)
            if await self._ledger.write_if(self._namespace, [write]) != [None]:
                return results
            await asyncio.sleep(random() * _PAUSE_SECONDS * 1.5**tried)
        raise IsolatedError("Too many processes are writing the cascade's budget at once.")

    async def _bodies(self, audiences: Sequence[str]) -> dict[str, str | None]:
        keys = [self._key, *dict.fromkeys(map(_trust_key, audiences))]
        found = await self._ledger.ttl_entries(self._namespace, keys)
        return {key: found[key].body if key in found else None for key in keys}


def _trust_key(audience: str) -> str:
    """Trust is shared between promises, so what shadow mode learns is kept when serving starts."""
    return f"{CASCADE}trust/{audience}"
