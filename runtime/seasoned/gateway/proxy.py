"""The proxy: add memory, pass the call on, and record it.

Nothing that goes wrong with memory or with recording fails the call.
"""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from seasoned.core.errors import (
    ConflictError,
    NotFoundError,
    OutageError,
    SeasonedError,
    SpendCapError,
)
from seasoned.core.records import Message, Usage
from seasoned.core.redaction import HistoryRedactor
from seasoned.experience.answers import answer_in
from seasoned.experience.cascade.routing import Route
from seasoned.experience.cascade.tiers import EXECUTOR, Candidate
from seasoned.experience.recall import READ_PATIENCE
from seasoned.gateway import kept_responses, schemas
from seasoned.gateway.cascading import question_of, reply_with, was_served
from seasoned.gateway.codecs.base import EVENT_STREAM, Codec, events_in, parsed
from seasoned.gateway.codecs.errors import NO_THREAD
from seasoned.gateway.codecs.responses import Responses
from seasoned.gateway.relay import Answer, EngineRelay, Relay, pieces_of
from seasoned.gateway.turn import Turn
from seasoned.models.api import OVERFLOW
from seasoned.models.metering import Models
from seasoned.service.context import NamespaceContext, Workspace

_FILTERED = "the provider's content filter stopped the reply"

log = logging.getLogger(__name__)


class Proxy:
    def __init__(self, context: NamespaceContext, relay: Relay) -> None:
        self.context, self.relay = context, relay
        self.redact_history = HistoryRedactor(context.service.redact)
        self.background: set[asyncio.Task[None]] = set()

    async def restore(self, namespace: str, codec: Codec) -> None:
        """Give a call the history that it names, if no provider has it. It cannot do without."""
        if codec.follows and (isinstance(self.relay, EngineRelay) or was_served(codec.follows)):
            if not isinstance(codec, Responses):
                raise NotFoundError(NO_THREAD)
            await kept_responses.restore(self.context.service, namespace, codec, codec.follows)

    @asynccontextmanager
    async def forward(
        self, namespace: str, codec: Codec, turn: Turn | None
    ) -> AsyncIterator[Answer]:
        """`turn` is None if the redaction hook failed. The call then passes through unrecorded."""
        proxied = _ProxyRequest(self, namespace, codec, turn)
        try:
            await proxied.begin()
            async with AsyncExitStack() as stack:
                yield await proxied.answer(stack)
        except (OutageError, SpendCapError):
            await proxied.abandon("the model gave no whole reply")
            raise
        finally:  # In the background, so that the client neither waits for it nor cancels it.
            self.background.add(tidying := asyncio.create_task(proxied.tidy()))
            tidying.add_done_callback(self.background.discard)


class _ProxyRequest:
    def __init__(self, proxy: Proxy, namespace: str, codec: Codec, turn: Turn | None) -> None:
        self._proxy, self._context, self._service = proxy, proxy.context, proxy.context.service
        self._namespace, self._codec, self._turn = namespace, codec, turn
        self._workspace: Workspace | None = None
        self._sent, self._bypassed, self._unpaid = codec.body, False, False
        self._completion: str | None = None
        self._unfinished: str | None = None
        """Why the call is not recorded, until that has been noted."""
        self._asked_at = 0.0

    @property
    def _route(self) -> Route | None:
        return self._turn.route if self._turn else None

    @property
    def _served(self) -> Candidate | None:
        return self._route.served if self._route else None

    async def begin(self) -> None:
        if self._turn is None:
            self._bypass("The redaction hook failed.")
        elif not (
            await self._try_cascade(self._turn) and await self._attempt(self._turn.begin, True)
        ):
            self._turn.do_without()
        elif (recall := self._turn.recall) and recall.unavailable and not recall.guidance:
            self._turn.do_without()  # So the turn's next call reads again.
            self._bypass("The summarizer is down or slow.")
        self._unfinished = "it ended before the reply"
        if self._workspace and not self._served:
            self._workspace.account.check()

    async def _try_cascade(self, turn: Turn) -> bool:
        """Put the call to the cascade, if there is one. False if memory failed."""
        settings = self._service.settings

        async def find(workspace: Workspace) -> None:
            await turn.place.find(workspace)

        async def route(workspace: Workspace) -> None:
            cascade, experience = await workspace.cascade(), await workspace.experience()
            if question := question_of(self._codec, turn, settings):
                models = Models(await workspace.models(), workspace.account)
                turn.route = await cascade.route(question, experience, models, workspace.view)
            else:
                await cascade.leave()

        patience = 1 + READ_PATIENCE if settings.student.model else 1
        return not settings.cascade or (
            await self._attempt(find, refusing=True) and await self._attempt(route, False, patience)
        )

    async def answer(self, stack: AsyncExitStack) -> Answer:
        codec, turn = self._codec, self._turn
        guidance = turn.guidance if turn else {}
        self._sent = codec.guided(guidance)
        if served := self._served:
            answer = reply_with(served.answer, codec, self._service.settings)
        else:
            self._asked_at = time.monotonic()
            answer = await stack.enter_async_context(self._proxy.relay.send(codec, self._sent))
        if answer.status != 200:
            said = await answer.read()
            overflowed = answer.status == 413 or OVERFLOW.search(said.decode(errors="replace"))
            if turn and guidance and overflowed:
                turn.drop_guidance()
                self._bypass("The guidance did not fit the model's context window.")
                return await self.answer(stack)
            await self.abandon(f"the model's server answered {answer.status}")
            return Answer(answer.status, answer.headers, pieces_of(said))
        headers = {**answer.headers, **self._headers()}
        if self._service.settings.cascade:
            headers[schemas.TIER_HEADER] = served.tier if served else EXECUTOR
        id = f"{turn.id}-{uuid.uuid4().hex[:8]}" if turn else None
        headers |= {schemas.REPLY_HEADER: id} if id else {}
        self._completion, self._unpaid = id, not served
        if answer.headers.get("content-type", "").startswith(EVENT_STREAM):
            return Answer(200, headers, self._stream(answer, id))
        if completion := parsed(said := await answer.read()):
            said = json.dumps(codec.read(completion, id)).encode()
        headers[schemas.RECORDED_HEADER] = json.dumps(await self._record())
        return Answer(200, headers, pieces_of(said))

    async def abandon(self, cause: str) -> None:
        """Note that the call failed, before its client can hear of that and send a score."""
        self._unfinished = cause
        if self._workspace:
            self._charge(self._workspace)
        if self._workspace and self._turn:
            with suppress(SeasonedError, TimeoutError):  # `tidy` tries again.
                async with asyncio.timeout(self._service.settings.service.recall_seconds):
                    if self._route:
                        await self._route.fail()
                    await self._turn.abandon(self._workspace, cause, self._completion)
                self._unfinished = None

    async def tidy(self) -> None:
        if self._unfinished:
            await self.abandon(self._unfinished)
        try:
            if self._workspace:
                await self._workspace.settle_soon()
        except SeasonedError as error:
            log.warning("%s", error)

    async def _stream(self, answer: Answer, id: str | None) -> AsyncIterator[bytes]:
        """The ending waits until the turn is recorded, since a client may act on it at once."""
        ending: list[bytes] = []
        async for raw, event in events_in(answer.body):
            if event and (changed := self._codec.read(event, id)) is not event:
                raw = self._codec.event(changed)
            if ending or self._codec.ends(event):
                ending.append(raw)
            else:
                yield raw
        if not await self._record():  # The headers are long gone, and clients skip a comment.
            yield f": {schemas.RECORDED_HEADER}: false\n\n".encode()
        yield b"".join(ending)

    async def _record(self) -> bool:
        reply, finish = self._codec.reply()
        if reply is None:
            await self.abandon(_FILTERED if finish == "filtered" else "the reply was not finished")
            return False

        recorded = False

        async def record(workspace: Workspace) -> None:
            nonlocal recorded
            self._charge(workspace)
            if self._turn:
                usage = Usage() if self._served else self._codec.usage(self._sent)
                if self._route:
                    answer = None if finish == "length" else answer_in(reply)
                    seconds = time.monotonic() - self._asked_at
                    await self._route.settle(answer, self._turn.unguided(usage), seconds)
                cleaned = self._service.redact(reply)
                recorded = await self._turn.finish(workspace, cleaned, usage, finish == "length")

        self._unfinished = None if await self._attempt(record) else "it could not be recorded"
        if recorded or self._unfinished:  # Otherwise, its conversation has been forgotten.
            await self._keep(reply)
        return recorded

    async def _keep(self, reply: Message) -> None:
        codec, turn, id = self._codec, self._turn, self._completion
        ours = isinstance(self._proxy.relay, EngineRelay) or self._served
        if ours and isinstance(codec, Responses) and turn and id:
            try:
                async with asyncio.timeout(self._service.settings.service.recall_seconds):
                    await kept_responses.keep(
                        self._service, self._namespace, codec, id, reply, turn.call.metadata
                    )
            except (SeasonedError, TimeoutError) as error:
                log.warning("A response cannot be continued, as it was not kept: %r", error)

    def _charge(self, workspace: Workspace) -> None:
        if self._unpaid:
            workspace.account.record("executor", self._codec.usage(self._sent))
        self._unpaid = False

    async def _attempt(
        self,
        step: Callable[[Workspace], Awaitable[None]],
        refusing: bool = False,
        patience: int = 1,
    ) -> bool:
        """Run a step that uses memory. False if it failed. `refusing` lets a 409 through."""
        try:
            async with asyncio.timeout(patience * self._service.settings.service.recall_seconds):
                self._workspace = self._workspace or await self._context.workspace(self._namespace)
                await step(self._workspace)
        except Exception as error:
            if refusing and isinstance(error, ConflictError):
                raise
            slow = OutageError("Memory took longer than service.recall_seconds.")
            self._bypass(str(slow if isinstance(error, TimeoutError) else error) or repr(error))
            return False
        return True

    def _bypass(self, cause: str) -> None:
        log.warning("A proxied call does without memory: %s", cause)
        self._service.bypassed[self._namespace] += not self._bypassed
        self._bypassed = True

    def _headers(self) -> dict[str, str]:
        if self._turn is None:
            return {schemas.MEMORY_HEADER: "unavailable"}
        recall = self._turn.recall
        given = "none" if recall and not recall.guidance else "shown"
        state = "unavailable" if recall is None else "held-out" if recall.held_out else given
        place = self._turn.place
        agent = {schemas.AGENT_HEADER: place.turn.agent} if place.turn.agent else {}
        return {schemas.EPISODE_HEADER: place.episode_header, schemas.MEMORY_HEADER: state, **agent}
