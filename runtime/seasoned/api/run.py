"""Runs a stream and writes its report, for Python callers and for the command line alike."""

import asyncio
import os
import re
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from seasoned.api.functions import ScoreFunction, SolveFunction, adapt, check_function
from seasoned.core import plugins
from seasoned.core.concurrency import allow_many_threads
from seasoned.core.configuration import load_settings
from seasoned.core.documents import Manifest
from seasoned.core.errors import HaltError, InputError, SeasonedError
from seasoned.core.settings import Settings
from seasoned.experience.resources import Functions
from seasoned.report.display import ProgressDisplay
from seasoned.report.page import write_placeholder, write_results
from seasoned.report.summary import Summary
from seasoned.runner.session import Session
from seasoned.runner.stream import Stream
from seasoned.runner.taskfile import Workload, load_workload
from seasoned.runner.taskfile.source import Rows, Source

Tasks = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


def run(
    tasks: Tasks,
    *,
    eval: Tasks | None = None,
    solve: SolveFunction | None = None,
    score: ScoreFunction | None = None,
    **settings: Any,
) -> Summary:
    """Work through `tasks` and learn from them, then score `eval` with memory and without.

    `solve(input, guidance)` replaces the executor, and `score(task, output)` the environment's
    scorer. Either may be async. Further keywords are settings. Calling it again resumes.
    """
    work = _start(tasks, eval, solve, score, settings)
    # The caller may be inside an event loop, as a notebook's cell is, so ours gets a thread.
    with ThreadPoolExecutor(1, "seasoned") as thread:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        allow_many_threads(runner.get_loop())
        task = runner.get_loop().create_task(work)
        ended = thread.submit(runner.run, asyncio.wait([task]))
        try:
            while not ended.done():
                wait([ended], timeout=0.1)  # An endless wait cannot be interrupted everywhere.
        finally:
            runner.get_loop().call_soon_threadsafe(task.cancel)
            thread.submit(runner.close)
    return task.result()


async def arun(
    tasks: Tasks,
    *,
    eval: Tasks | None = None,
    solve: SolveFunction | None = None,
    score: ScoreFunction | None = None,
    **settings: Any,
) -> Summary:
    """`run`, on the caller's event loop. Cancelling it loses nothing."""
    return await _start(tasks, eval, solve, score, settings)


async def run_and_report(
    opening: AbstractAsyncContextManager[Session],
    workload: Workload,
    out: Path | None = None,
    generated: bool = False,
) -> tuple[Summary, HaltError | None]:
    """A run that halts or is cancelled is reported too. A halt is returned beside the summary."""
    async with opening as session:
        workload, halt = await session.prepare(workload), None
        resources = await session.resources(settings := workload.settings)
        ledger, experience, opened = resources.ledger, resources.experience, list[Manifest]()

        async def begun(run: Manifest) -> None:
            opened.append(run)
            await write_placeholder(settings, run)

        try:
            with ProgressDisplay() as display:
                stream = Stream(resources, await session.pool(), display)
                await stream.run(workload, generated, begun)
        except asyncio.CancelledError:
            if opened:
                with suppress(SeasonedError):
                    await write_results(settings, ledger, experience, None, workload.by_id)
            raise
        except HaltError as error:
            if not opened:  # The latest run is then an earlier one.
                raise
            halt = error
        try:
            return await write_results(settings, ledger, experience, out, workload.by_id), halt
        except SeasonedError as error:
            raise halt or error from None


@contextmanager
def _as_keywords() -> Iterator[None]:
    """Errors name settings as flags. A Python caller gave them as keywords."""
    try:
        yield
    except InputError as error:
        text = re.sub(r"(?<=[\w']) in --[\w-]+(?=:)", "", str(error))
        for name in Settings.model_fields:
            text = re.sub(rf"--{name.replace('_', '-')}(?![\w-])", name, text)
        raise InputError(text) from None


@_as_keywords()
def _start(
    tasks: Tasks,
    eval: Tasks | None,
    solve: SolveFunction | None,
    score: ScoreFunction | None,
    keywords: dict[str, Any],
) -> Coroutine[Any, Any, Summary]:
    """Check the arguments and read the tasks, on the caller's thread."""
    check_function("solve(input, guidance)", solve)
    check_function("score(task, output)", score)
    held_out = None if eval is None else _source("eval", eval)
    settings = load_settings(keywords | {"eval": held_out and held_out.path})
    plugins.make_agent(settings)
    plugins.make_memory(settings)
    workload = load_workload(_source("tasks", tasks), settings, held_out, score is not None)
    if solve:
        executor = settings.executor.model_copy(update={"model": "solve"})
        settings = workload.settings.model_copy(update={"executor": executor})
        workload = replace(workload, settings=settings)
    return _run_locally(workload, adapt(solve, score, workload))


async def _run_locally(workload: Workload, functions: Functions) -> Summary:
    session = Session.open(workload.settings, ProgressDisplay().say, functions)
    with _as_keywords():
        summary, halt = await run_and_report(session, workload)
    if halt:
        raise halt
    return summary


def _source(name: str, given: Tasks) -> Source:
    return Source(os.fspath(given)) if isinstance(given, str | os.PathLike) else Rows(name, given)
