"""What a request must pass before its route sees it, and how a refusal is worded."""

from asyncio import to_thread
from collections.abc import Callable, Collection, Coroutine
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException as StarletteError

from seasoned.core.errors import (
    ConflictError,
    InputError,
    NotFoundError,
    QueueFullError,
    SeasonedError,
    SpendCapError,
)
from seasoned.core.text import clip
from seasoned.gateway.codecs import CODECS
from seasoned.gateway.codecs.errors import anthropic_failure, openai_failure
from seasoned.runner.taskfile.json_rows import DECODER, check_value
from seasoned.runner.taskfile.source import MAX_DEPTH
from seasoned.service.access import ForbiddenError, UnauthorizedError, identify, is_loopback
from seasoned.service.tasks import TaskService, TooLargeError
from seasoned_client.schemas.service import Failure, Problem

RETRY_AFTER_SECONDS = 2

_PARSED_IN_PLACE_BYTES = 100_000
_COMPRESSED = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_UNBATCHED = ("messages", "input")
# These routes word a failure as their protocols do. Chat completions keep Seasoned's own shape.
_WORDINGS = {
    "/v1/responses": openai_failure,
    "/v1/embeddings": openai_failure,
    "/v1/messages": anthropic_failure,
}
# These routes pass a call on to the model, which works without the ledger.
_PROXIED = {
    *(f"/v1{kind.path}" for kind in CODECS),
    *("/v1/messages/count_tokens", "/v1/embeddings", "/v1/models"),
}
_CAP_REACHED = (
    "The namespace has reached its spend cap. To go on, restart the service with a higher "
    "max_total_tokens or max_spend."
)

# The first that fits counts.
_STATUSES: dict[type[SeasonedError], int] = {
    UnauthorizedError: 401,
    ForbiddenError: 403,
    SpendCapError: 402,  # Not 429, which clients would retry.
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    InputError: 422,
    QueueFullError: 429,
    SeasonedError: 503,
}
KINDS = {
    400: "malformed",
    401: "unauthorized",
    402: "spend_cap",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    413: "too_large",
    415: "not_json",
    422: "invalid",
    429: "queue_full",
    503: "unavailable",
}


class GuardedRoute(APIRoute):
    """Checks the key before the body is read, and the body's size before it is parsed."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            service: TaskService = request.app.state.service
            scheme, _, key = request.headers.get("Authorization", "").partition(" ")
            key = key.strip() if scheme.lower() == "bearer" else ""
            key = key or request.headers.get("x-api-key", "").strip()
            patience = service.settings.service.recall_seconds if self.path in _PROXIED else None
            request.state.only_namespace = await identify(
                service.registry, request.app.state.admin_key, key, _is_local(request), patience
            )
            encoding = request.headers.get("Content-Encoding", "").strip().lower()
            if encoding not in ("", "identity"):
                raise _compressed(encoding)
            return await handle(_BoundedRequest(request.scope, request.receive))

        return guarded


def check_origin(request: Request, allowed: Collection[str]) -> None:
    """MCP requires this even where a key is needed."""
    origin = request.headers.get("Origin")
    if origin is not None and origin not in allowed and not _names_loopback(request):
        raise ForbiddenError(f"Origin {clip(origin, 100)!r} is not in service.mcp_origins.")


def _is_local(request: Request) -> bool:
    return _names_loopback(request) and is_loopback((request.client or ("",))[0])


def _names_loopback(request: Request) -> bool:
    """A web page can make a browser send a request to loopback, but not under these headers."""
    host = request.headers.get("Host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    same_origin = request.headers.get("Origin") in (None, f"http://{host}")
    return same_origin and is_loopback(name)


class _BoundedRequest(Request):
    _read: bytes | None = None

    async def body(self) -> bytes:
        if self._read is None:
            if "json" not in self.headers.get("Content-Type", "").lower():
                raise HTTPException(
                    415, "Send the body as JSON, with Content-Type: application/json."
                )
            limit, read = self.app.state.service.settings.service.max_body_bytes, bytearray()
            async for chunk in self.stream():
                read += chunk
                if len(read) > limit:
                    raise HTTPException(
                        413, f"The body is over the limit of {limit:,} bytes (max_body_bytes)."
                    )
            self._read = bytes(read)
        return self._read

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            body, max_batch = await self.body(), self.app.state.service.settings.service.max_batch
            small = len(body) < _PARSED_IN_PLACE_BYTES
            self._json = (
                _parse(body, max_batch) if small else await to_thread(_parse, body, max_batch)
            )
        return self._json


def _compressed(encoding: str) -> HTTPException:
    message = f"The body is compressed with {clip(encoding, 40)}. Send it uncompressed."
    return HTTPException(415, message, {"Accept-Encoding": "identity"})


def _parse(body: bytes, max_batch: int) -> Any:
    for start, encoding in _COMPRESSED.items():  # A gateway on the way may have dropped the header.
        if body.startswith(start):
            raise _compressed(encoding)
    if b"\0" in body[:4]:
        raise HTTPException(400, "The body is in UTF-16 or UTF-32. Send it in UTF-8.")
    try:
        value = DECODER.decode(body.decode("utf-8-sig"))
        for name, field in value.items() if isinstance(value, dict) else ():
            if isinstance(field, list) and name not in _UNBATCHED and len(field) > max_batch:
                raise HTTPException(
                    413, f"{clip(name, 40)}: over the limit of {max_batch:,} items (max_batch)."
                )
        check_value(value, depth=-1)  # A task lies two levels down.
    except RecursionError:
        raise HTTPException(
            400, f"The body is nested over the limit of {MAX_DEPTH} levels."
        ) from None
    except UnicodeDecodeError as error:
        raise HTTPException(
            400, f"The body cannot be read: byte {error.start:,} is not UTF-8."
        ) from None
    except ValueError as error:
        raise HTTPException(400, f"The body cannot be read: {clip(str(error), 200)}.") from None
    return value


def explain_failures(api: FastAPI) -> None:
    @api.exception_handler(SeasonedError)
    async def _ours(request: Request, error: SeasonedError) -> Response:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        message = _CAP_REACHED if isinstance(error, SpendCapError) else str(error)
        return _failure(request, status, message)

    @api.exception_handler(RequestValidationError)
    async def _invalid(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        place, *path = map(str, problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ")
        return _failure(request, 422, f"{clip('.'.join(path) or place, 200)}: {cause}.")

    @api.exception_handler(StarletteError)
    async def _http(request: Request, error: StarletteError) -> Response:
        response = _failure(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response


def _failure(request: Request, status: int, message: str) -> Response:
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status in (429, 503) else {}
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    message = message.encode(errors="replace").decode()
    failure = Failure(error=Problem(message=message, type=KINDS.get(status, "invalid")))
    body = failure.model_dump()
    if word := _WORDINGS.get("/".join(request.scope["path"].split("/")[:3])):
        status, body = word(status, body["error"])
    return JSONResponse(body, status, headers)
