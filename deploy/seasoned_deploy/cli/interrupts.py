"""Ctrl-C and SIGTERM: cancel the work if there is any, let it clean up, and exit with 130."""

import os
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

INTERRUPTED = 130
# Supervisors signal a process and then its group, which is one request and not two.
_SAME_REQUEST_SECONDS = 1.0


def install() -> None:
    _handle(_exit)


def run(work: Coroutine[Any, Any, T], stopped_status: int = INTERRUPTED) -> T:
    """`asyncio.run`, but a signal cancels the work and a second one abandons its clean-up."""
    import asyncio

    first_signal: float | None = None

    async def guarded() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

        def cancel() -> None:
            nonlocal first_signal
            if first_signal is None:
                first_signal = time.monotonic()
                loop.call_soon_threadsafe(task.cancel)
            elif time.monotonic() - first_signal > _SAME_REQUEST_SECONDS:
                _exit()

        _handle(cancel)
        try:
            return await task
        finally:
            # Exiting here spares the wait for threads, one of which may be downloading a model.
            if first_signal is not None:
                _exit(stopped_status)
            install()

    return asyncio.run(guarded())


def _handle(action: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


def _exit(status: int = INTERRUPTED) -> NoReturn:
    with suppress(OSError):
        show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""
        os.write(2, show_cursor + b"Stopped. Nothing is lost, and the same command resumes.\n")
    os._exit(status)
