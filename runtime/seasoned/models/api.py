"""Calls to an OpenAI-compatible server: deadlines, retries, and what each failure means.

This uses aiohttp and not the `openai` SDK. SDK 3.76 would save 35 lines here. Against a local stub
it took 3.5 times the CPU for a call with 16 in flight and 4.8 times with 256 (2.6 and 2.2 times on
its aiohttp transport), and 2.8 times as long to import.
"""

import asyncio
import os
import posixpath
import re
import time
from abc import ABC, abstractmethod
from asyncio import sleep
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from random import uniform
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic import ValidationError
from pydantic_core import from_json

from seasoned.core.clock import waiting
from seasoned.core.errors import (
    ContextOverflowError,
    HaltError,
    IsolatedError,
    OutageError,
    RateLimitError,
)
from seasoned.core.text import clip

Parsed = TypeVar("Parsed")

LONGEST_WAIT = 120.0
"""Seconds that a call waits for a rate limit to pass. Most limits are per minute."""
CONNECT_TIMEOUT = 10.0

_LONGEST_BACK_OFF = 30.0
# Few servers give this failure a code, and each words it in its own way.
OVERFLOW = re.compile(
    r"context[ _](length|window|size)|maximum model length|(prompt|input) is too (long|large)"
    r"|maximum input length|must have less than \d+ tokens|tokens` must be <="
    r"|max_(completion_)?tokens'?( is too large| value, the valid range|: \d+ > \d+)"
    r"|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_ONLY_AN_ERROR = re.compile(rb'\s*\{\s*"error"\s*:\s*\{')
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low")
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|model \S+ (does not exist|not found)", re.IGNORECASE
)


class TransientError(OutageError):
    """The same request may succeed later."""

    def __init__(self, message: str, wait: float = 0.0) -> None:
        super().__init__(message)
        self.wait = wait


class UnreachableError(TransientError):
    """No connection could be made or kept, or no answer came in time."""


class RefusedError(IsolatedError):
    """The server will not take this request as it is."""

    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class UnknownModelError(RefusedError):
    """The server has no such model, adapter or route."""


class Caller(ABC):
    """Times, retries and classifies calls. A subclass supplies the transport."""

    def __init__(self, name: str, timeout: float, retries: int) -> None:
        self.name = name
        """How error messages name the server. It holds no password or key."""
        self._timeout = timeout
        self._retries = retries

    async def call(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        parse: Callable[[bytes], Parsed],
        timeouts: float = 1.0,
    ) -> Parsed:
        """POST the body, or GET if there is none. `parse` raises ValueError at a wrong shape.

        Each try may last `timeouts` times the usual timeout.
        """
        began, back_off, failures, paused = time.monotonic(), 0.5, 0, 0.0
        while True:
            try:
                return await self._call_once(path, body, parse, self._timeout * timeouts)
            except (TransientError, RateLimitError) as error:
                limited = isinstance(error, RateLimitError)
                failures += not limited
                spent = paused >= LONGEST_WAIT if limited else failures > self._retries
                if spent or not self._retries or error.wait > LONGEST_WAIT:
                    raise
                pause = max(back_off + uniform(0, 0.5), error.wait)
            with waiting(since=began):  # Neither failed tries nor pauses use up an agent's time.
                await sleep(pause)
            back_off, paused = min(2 * back_off, _LONGEST_BACK_OFF), paused + pause

    @abstractmethod
    async def _send(self, path: str, body: Mapping[str, Any] | None) -> bytes: ...

    async def _call_once(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        parse: Callable[[bytes], Parsed],
        seconds: float,
    ) -> Parsed:
        # Exceptions are not chained: a server may echo the key, and a traceback would show it.
        try:
            async with asyncio.timeout(seconds):
                raw = await self._send(path, body)
        except TimeoutError:
            raise UnreachableError(
                f"{self.name} did not answer within {seconds:g} seconds."
            ) from None
        try:
            return parse(raw)
        except ValueError as error:
            cause = "" if isinstance(error, ValidationError) else f" ({error})"
            sent = self._quote(raw.decode(errors="replace"))
            raise TransientError(
                f"{self.name} sent a reply of the wrong shape{cause}: {sent}."
            ) from None

    def _error(self, status: int, sent: Mapping[str, Any], wait: float = 0.0) -> Exception:
        """Turn a server's error object into the exception that says what to do about it."""
        code, said = sent.get("code"), str(sent["message"])
        reason = f"{code or ''} {sent.get('param') or ''} {said[:4000]}"
        message = f"{self.name} answered {status}: {self._quote(said)}."
        # OpenRouter's 402 has a Retry-After if only the calls in flight exceed the budget.
        if (status == 402 and not wait) or _NO_CREDIT.search(reason):
            return HaltError(message)
        if status in (402, 429):
            # No wait helps a request that is larger than a whole minute's allowance.
            too_large = said.lower().startswith("request too large")
            return ContextOverflowError(message) if too_large else RateLimitError(message, wait)
        if status == 413 or OVERFLOW.search(reason):
            return ContextOverflowError(message)
        if status in (408, 409) or (status >= 500 and status != 501):
            return TransientError(message, wait)
        refusal = UnknownModelError if status == 404 or _NO_MODEL.search(reason) else RefusedError
        return refusal(message, status, reason)

    def _quote(self, text: str) -> str:
        """Shorten a server's message to one printable line."""
        printable = "".join(letter if letter.isprintable() else " " for letter in clip(text, 300))
        return " ".join(printable.split()).rstrip(".") or "(nothing)"


class Api(Caller):
    """Calls a server over HTTP."""

    def __init__(self, base_url: str, key_variable: str, timeout: float, retries: int) -> None:
        url = urlsplit(base_url)
        self._host = url.netloc.rpartition("@")[2]
        super().__init__(f"The server at {url.scheme}://{self._host}{url.path}", timeout, retries)
        self._url, self._key_variable = url, key_variable
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise HaltError(f"{key_variable} holds characters that no key has: set it again.")
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def open(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        timed: bool = True,
        headers: Mapping[str, str] | None = None,
        query: Sequence[tuple[str, str]] = (),
        key_header: str | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send one request and yield its response, of any status. Leaving early disconnects.

        If `timed`, it fails once the server has been silent for the timeout. The key goes in
        `Authorization`, and in `key_header` too if one is named.
        """
        path = posixpath.normpath(self._url.path.rstrip("/") + path)
        url = self._url._replace(path=path).geturl()
        timeout = aiohttp.ClientTimeout(
            sock_connect=CONNECT_TIMEOUT, sock_read=self._timeout + 1 if timed else None
        )
        self._session = self._session or self._connect()
        # The key is set per request, since a session's headers also go to a web proxy in the clear.
        key = {} if self._url.username else {"Authorization": f"Bearer {self._key or 'none'}"}
        key |= {key_header: self._key} if key_header and self._key else {}
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                url,
                params=query,
                json=body,
                headers={**(headers or {}), **key},
                timeout=timeout,
                # On a redirect to another host, aiohttp takes only `Authorization` off.
                allow_redirects=not key_header,
            ) as sent:
                yield sent
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error's own text may hold the URL, and so a password.
            cause = error.strerror if isinstance(error, OSError) else None
            raise UnreachableError(
                f"{self.name} cannot be reached: {self._quote(cause or type(error).__name__)}."
            ) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def key_refusal(self) -> str:
        problem = "refused the key in" if self._key else "needs a key in"
        return f"{self.name} {problem} {self._key_variable}."

    def _connect(self) -> aiohttp.ClientSession:
        proxies = {} if proxy_bypass(self._host) else getproxies()
        proxy = proxies.get(self._url.scheme) or proxies.get("all")
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
        )

    async def _send(self, path: str, body: Mapping[str, Any] | None) -> bytes:
        async with self.open(path, body, timed=False) as response:
            raw = await response.read()
        # OpenRouter sends 200 before its upstream has answered, and then an error in the body.
        if response.status >= 300 or _ONLY_AN_ERROR.match(raw):
            raise self._failure(response, raw)
        return raw

    def _failure(self, response: aiohttp.ClientResponse, raw: bytes) -> Exception:
        try:
            sent = from_json(raw)
        except ValueError:
            sent = raw.decode(errors="replace")
        sent = sent[0] if isinstance(sent, list) and sent else sent  # Gemini wraps it in a list.
        sent = sent.get("error", sent) if isinstance(sent, dict) else sent
        fields = sent if isinstance(sent, dict) else {}
        status, said = response.status, str(fields.get("message", sent))
        if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
            said += f": {metadata['raw']}"  # OpenRouter puts its upstream's own error here.
        if status < 300:
            status = fields["code"] if fields.get("code") in range(400, 600) else 502
        if status == 401 or (status == 400 and "api key" in said[:4000].lower()):
            return HaltError(self.key_refusal())
        # A 403 to a chat request may be about that one prompt, as when moderation flags it.
        if status == 403 and response.method == "GET":
            return HaltError(f"{self.name} answered 403: {self._quote(said)}.")
        return self._error(status, fields | {"message": said}, _retry_after(response.headers))

    def _quote(self, text: str) -> str:
        return super()._quote(text.replace(self._key, "[key]") if self._key else text)


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    date = parsedate_tz(value)
    return mktime_tz(date) - time.time() if date and date[0] <= 9999 else 0.0
