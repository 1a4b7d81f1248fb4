"""A language model behind an OpenAI-compatible URL."""

import asyncio
import logging
import re
from functools import partial
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, ValidationError

from seasoned.errors import HaltError, InputError
from seasoned.models.api import Api, RefusedError, UnreachableError
from seasoned.models.base import Reply, Request
from seasoned.models.shaping import shape_name, shapings, unwrap
from seasoned.models.wire import chat_body, read_completion
from seasoned.settings import Endpoint

DEFAULT_CONTEXT_WINDOW = 8192

# Fields that a call can do without, each with the name to send it under once a server refuses it.
_OPTIONAL = {"max_tokens": "max_completion_tokens", "temperature": None, "seed": None}
_UNSUPPORTED = re.compile(
    r"unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated", re.I
)
_ABOUT_SHAPE = re.compile(r"response.?format|schema|json.?(object|mode)|grammar|structured", re.I)

log = logging.getLogger(__name__)


class _Card(BaseModel):
    id: str
    parent: str | None = None
    """vLLM lists an adapter as a model whose parent is its base."""
    window: NonNegativeInt | None = Field(
        None, validation_alias=AliasChoices("max_model_len", "context_length", "context_window")
    )


class _Cards(BaseModel):
    data: list[_Card]


class RemoteModel:
    def __init__(self, endpoint: Endpoint, timeout: float, retries: int) -> None:
        if endpoint.base_url is None:
            raise InputError("A remote model needs a --base-url.")
        self._endpoint = endpoint
        self._api = Api(endpoint.base_url, endpoint.api_key_env, timeout, retries)
        self._listing: asyncio.Task[dict[str, _Card]] | None = None
        self._adapters: dict[str, str] = {}
        self._refused_fields: set[str] = set()
        self._refused_shapings: dict[str, int] = {}
        self._warnings: set[str] = set()

    async def name(self) -> str:
        """The model that the settings name, or else the only one that the server has."""
        if self._endpoint.model:
            return self._endpoint.model
        names = [card.id for card in (await self._cards()).values() if not card.parent]
        if len(names) != 1:
            raise HaltError(f"{self._api.name} lists {_some(names)}: name one with --model.")
        return names[0]

    async def context_window(self) -> int:
        try:
            card = (await self._cards()).get(await self.name())
        except UnreachableError as error:
            raise HaltError(str(error)) from None
        return self._endpoint.context_window or (card and card.window) or DEFAULT_CONTEXT_WINDOW

    async def complete(self, request: Request) -> Reply:
        model = await (self._adapter_name(request.adapter) if request.adapter else self.name())
        try:
            reply = await self._negotiate(request, {"model": model} | chat_body(request))
        except RefusedError as error:
            # An adapter may be on its way, and other work can go on without it.
            if request.adapter or not error.is_unknown_model:
                raise
            raise HaltError(
                f"{self._api.name} has no model {model!r}: check --model, and that --base-url "
                "has the whole path, which usually ends in /v1."
            ) from None
        if request.adapter:
            self._adapters[request.adapter] = model
        if reply.reasoned and not (reply.message.content.strip() or reply.message.tool_calls):
            self._warn(
                "sent reasoning and no answer: raise max_reply_tokens, "
                "or turn reasoning off in extra_body"
            )
        return unwrap(request, reply)

    async def close(self) -> None:
        if self._listing:
            self._listing.cancel()
        await self._api.close()

    async def _negotiate(self, request: Request, plain: dict[str, Any]) -> Reply:
        """Ask again without whatever the server refuses, and remember that once it has helped."""
        bodies, shape = shapings(request, plain), shape_name(request)
        step = self._refused_shapings.get(shape, 0) if len(bodies) > 1 else 0
        refused = set(self._refused_fields)
        while True:
            body = _without(bodies[step], refused) | self._endpoint.extra_body
            try:
                reply = await self._api.call(
                    "/chat/completions", body, partial(read_completion, request)
                )
                break
            except RefusedError as error:
                if fields := _refused_in(error.reason) & body.keys() - refused:
                    refused |= fields
                elif step + 1 < len(bodies) and _ABOUT_SHAPE.search(error.reason):
                    step += 1
                else:
                    raise
        self._refused_fields |= refused
        for field in refused:
            if _OPTIONAL[field] is None:
                self._warn(f"refuses {field}, so its own default applies")
        if step:
            self._refused_shapings[shape] = step
            self._warn("refuses a JSON schema, so replies are not held to their shape")
        return reply

    async def _adapter_name(self, adapter: str) -> str:
        """vLLM lists an adapter under its own name. Ray Serve loads `base:adapter` on demand."""
        if adapter in self._adapters:
            return self._adapters[adapter]
        return adapter if adapter in await self._list() else f"{await self.name()}:{adapter}"

    async def _cards(self) -> dict[str, _Card]:
        """Callers that arrive together share one request, and so one failure."""
        listing = self._listing
        if listing is None or (listing.done() and (listing.cancelled() or listing.exception())):
            listing = self._listing = asyncio.create_task(self._list())
        return await asyncio.shield(listing)

    async def _list(self) -> dict[str, _Card]:
        """Empty if the server keeps no list in OpenAI's format, which chat does not depend on."""
        try:
            raw = await self._api.call("/models", None, bytes)
            return {card.id: card for card in _Cards.model_validate_json(raw).data}
        except (RefusedError, ValidationError):
            return {}

    def _warn(self, problem: str) -> None:
        if problem not in self._warnings:
            self._warnings.add(problem)
            log.warning("%s %s.", self._api.name, problem)


def _refused_in(reason: str) -> set[str]:
    return {field for field in _OPTIONAL if field in reason and _UNSUPPORTED.search(reason)}


def _without(body: dict[str, Any], refused: set[str]) -> dict[str, Any]:
    renamed = {_OPTIONAL[key] if key in refused else key: value for key, value in body.items()}
    return {key: value for key, value in renamed.items() if key is not None}


def _some(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:3])) + (", ..." if len(names) > 3 else "")
    return f"{len(names)} models ({shown})" if names else "no models"
