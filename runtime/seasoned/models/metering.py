"""Every model call passes through here, so that each is counted and the spend cap holds."""

import logging
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from seasoned.core.batching import Batcher
from seasoned.core.errors import (
    ContextOverflowError,
    IncompleteReplyError,
    SpendCapError,
    UnreadableReplyError,
)
from seasoned.core.records import Message, Role, Usage
from seasoned.core.settings import Settings
from seasoned.models.base import Model, Reply, Request
from seasoned.models.reasoning import ReasoningRoom
from seasoned.models.replies import unfence
from seasoned.storage.ledger.base import KeyValue

Tally = dict[Role, Usage]
Shape = TypeVar("Shape", bound=BaseModel)

STRUCTURED_TRIES = 2

log = logging.getLogger(__name__)


def combine(*tallies: Mapping[Role, Usage]) -> Tally:
    total: Tally = {}
    for tally in tallies:
        for role, usage in tally.items():
            total[role] = total[role] + usage if role in total else usage
    return total


def since(now: Mapping[Role, Usage], before: Mapping[Role, Usage]) -> Tally:
    changes = {role: usage - before.get(role, Usage()) for role, usage in now.items()}
    return {role: usage for role, usage in changes.items() if usage != Usage()}


def total(tally: Mapping[Role, Usage]) -> Usage:
    return sum(tally.values(), Usage())


def cost(tally: Mapping[Role, Usage], settings: Settings) -> float:
    """Price a tally. A role without prices is free."""
    millionths = 0.0
    for role, usage in tally.items():
        endpoint = settings.endpoint(role)
        millionths += usage.prompt_tokens * (endpoint.input_price or 0)
        millionths += usage.completion_tokens * (endpoint.output_price or 0)
    return millionths / 1e6


@lru_cache(maxsize=64)
def _schema_of(shape: type[BaseModel]) -> dict[str, Any]:
    """Pydantic takes a millisecond to make one. Each request gets a copy of it."""
    return shape.model_json_schema()


class Account:
    """Tracks a run's spending in one process. `settle` exchanges totals through the ledger.

    Calls in flight when the cap is reached still finish, so a run can pass it by that much.
    """

    def __init__(self, ledger: KeyValue, settings: Settings, opening: Mapping[Role, Usage]) -> None:
        self._ledger = ledger
        self._settings = settings
        self._opening = opening
        self.seed = settings.seed % 2**30
        self.reasoning = {
            role: ReasoningRoom(settings.max_reasoning_tokens) for role in get_args(Role)
        }
        self._settled: Tally = {}
        self._pending: Tally = {}
        self._settling = Batcher(self._exchange, most=sys.maxsize)

    def record(self, role: Role, usage: Usage) -> None:
        self._pending = combine(self._pending, {role: usage})

    async def settle(self) -> None:
        """Callers that wait together share one exchange, so none pile up during an outage.

        It outlives a cancelled caller, or a charge that took effect would be sent again.
        """
        await self._settling(None)

    async def _exchange(self, callers: list[None]) -> list[None]:
        sent = self._pending
        totals = await self._ledger.charge(self._settings.namespace, sent)
        self._pending = since(self._pending, sent)
        self._settled = since(totals, self._opening)
        return callers

    def check(self) -> None:
        tokens, money = self._settings.max_total_tokens, self._settings.max_spend
        spent = combine(self._settled, self._pending) if tokens or money else {}
        if tokens and total(spent).tokens >= tokens:
            raise SpendCapError(f"Stopped at the cap of {tokens} tokens; run again to go on.")
        if money and cost(spent, self._settings) >= money:
            raise SpendCapError(f"Stopped at the spend cap of {money:g}; run again to go on.")


class Models:
    """Calls the model of each role, and tallies the calls made through this object."""

    def __init__(self, by_role: Mapping[Role, Model], account: Account) -> None:
        self._by_role = by_role
        self._account = account
        self.usage: Tally = {}

    async def context_window(self, role: Role) -> int:
        return await self._by_role[role].context_window()

    async def complete(self, role: Role, request: Request) -> Reply:
        """Get a reply, with room added for reasoning. Check `finish`, since it may be cut off.

        Raises IncompleteReplyError if the provider filtered it.
        """
        reply = await self._account.reasoning[role].complete(partial(self._call, role), request)
        if reply.finish == "filtered":
            raise IncompleteReplyError(f"The provider's content filter stopped the {role}'s reply.")
        return reply

    async def write(
        self,
        role: Role,
        prompt: str,
        max_tokens: int,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> str:
        """Return whole free text, or raise IncompleteReplyError. A cut reply gets a second try."""
        for tokens in max_tokens, 2 * max_tokens:
            request = Request(
                messages=(Message(role="user", content=prompt),),
                max_tokens=tokens,
                temperature=temperature,
                seed=seed,
            )
            reply = await self.complete(role, request)
            if reply.finish == "stop":
                return reply.message.content.strip()
            self._record(role, Usage(unreadable=1))
        raise IncompleteReplyError(f"The {role}'s reply was cut off at {tokens} tokens.")

    async def structured(
        self,
        role: Role,
        prompt: str | Sequence[Message],
        shape: type[Shape],
        max_tokens: int,
        temperature: float = 0.0,
    ) -> Shape:
        """A reply of the given shape, or UnreadableReplyError after a bounded number of tries."""
        messages = (Message(role="user", content=prompt),) if isinstance(prompt, str) else prompt
        cause = ""
        for tried in range(STRUCTURED_TRIES):
            # The same request would fail the same way, so a retry gets more room and some noise.
            request = Request(
                messages=tuple(messages),
                json_schema=_schema_of(shape),
                max_tokens=max_tokens * (tried + 1),
                temperature=max(temperature, 0.5 * tried),
                seed=self._account.seed + tried,
            )
            try:
                reply = await self.complete(role, request)
            except (ContextOverflowError, IncompleteReplyError) as error:
                self._record(role, Usage(unreadable=1))
                cause = str(error)
                break
            # JSON in a cut reply may be a draft, even if it is well formed.
            cause = "cut short"
            if reply.finish == "stop":
                try:
                    return shape.model_validate_json(unfence(reply.message.content))
                except ValidationError as error:
                    cause = error.errors()[0]["msg"]
            self._record(role, Usage(unreadable=1))
            if reply.reasoned and not reply.message.content.strip():
                cause = "the reply was empty, and held only reasoning"
                if reply.finish == "length":
                    cause += " (raise max_reasoning_tokens)"
                    break
        message = f"The {role} gave no readable {shape.__name__}: {cause}"
        log.warning(message)
        raise UnreadableReplyError(message)

    async def _call(self, role: Role, request: Request) -> Reply:
        self._account.check()
        reply = await self._by_role[role].complete(request)
        self._record(role, reply.usage)
        return reply

    def _record(self, role: Role, usage: Usage) -> None:
        self.usage = combine(self.usage, {role: usage})
        self._account.record(role, usage)
