"""Adapts the caller's `solve` and `score` to the loops.

If either raises, or returns the wrong thing, the task ends in `error` and nothing is learned.
"""

import inspect
import reprlib
import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from seasoned.core.concurrency import in_thread
from seasoned.core.errors import InputError, IsolatedError, OutageError
from seasoned.core.plugins import environment_class, lets_learners_answer
from seasoned.core.protocols import Environment, Score
from seasoned.core.records import Task, digest
from seasoned.experience.resources import Functions
from seasoned.runner.taskfile import Workload
from seasoned.runner.taskfile.alternatives import lists_alternatives
from seasoned.runner.taskfile.source import Row


class GivenTask(dict[str, Any]):
    """A task's columns as they were given. The fields of its `Task` are attributes."""

    def __init__(self, task: Task, row: Row) -> None:
        super().__init__({"id": task.id} | row)
        vars(self).update(task)


SolveFunction = Callable[[str, str], str | Awaitable[str]]
ScoreFunction = Callable[[GivenTask, str], float | Awaitable[float]]


def check_function(call: str, function: Callable[..., object] | None) -> None:
    """Refuse a function that cannot take two arguments. `call` shows how it is called."""
    try:
        if function is not None:
            inspect.signature(function).bind(None, None)
    except TypeError as error:
        raise InputError(f"{call} must be a function of those two arguments: {error}.") from None
    except ValueError:  # Some built-in functions have no signature.
        pass


def adapt(
    solve: SolveFunction | None, score: ScoreFunction | None, workload: Workload
) -> Functions:
    return Functions(
        solve=None if solve is None else partial(_solve, solve),
        environment=None if score is None else _scored_by(score, workload),
        version=digest(_source(solve), _source(score)) if solve or score else "",
    )


async def _solve(solve: SolveFunction, input: str, guidance: str) -> str:
    if not isinstance(output := await _call("solve", solve, input, guidance), str):
        raise IsolatedError(f"solve returned {reprlib.repr(output)}, and must return a string.")
    return output


def _scored_by(score: ScoreFunction, workload: Workload) -> type[Environment]:
    base = environment_class(workload.settings)
    files = [file for read in workload.files for file in (read, read.under_former_ids())]

    def row_of(task: Task) -> Row:
        """The stream and the held-out tasks may use one id for different tasks."""
        having = (file for file in reversed(files) if task.id in file.tasks)
        file = next(each for each in having if each.tasks[task.id].fingerprint == task.fingerprint)
        return file.rows[task.id]

    async def scored(self: Environment, reply: str) -> Score:
        task, settings = self.task, self.settings
        row = row_of(task)
        reward = await _call("score", score, GivenTask(task, row), reply)
        if not (hasattr(reward, "__float__") and 0 <= reward <= 1):
            raise IsolatedError(
                f"score returned {reprlib.repr(reward)}, and must return a number from 0 to 1."
            )
        # A list or an object may be the scorer's criteria, and not an answer to learn.
        structured = isinstance(row.get(settings.expected_field), list | dict)
        structured &= not lists_alternatives(settings)
        right = reward >= settings.success_threshold
        return Score(float(reward), correction=None if right or structured else task.expected)

    # It is not `explorable`, since the caller's function may cost money or have effects.
    own = {"score": scored, "single_reply": lets_learners_answer(base), "explorable": False}
    return type(base.__name__, (base,), own)


async def _call(name: str, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        call = partial(function, *arguments)
        result = call() if inspect.iscoroutinefunction(function) else await in_thread(call)
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        down = isinstance(error, OutageError | ConnectionError | TimeoutError)
        raise (OutageError if down else IsolatedError)(
            f"{name} raised {error!r} at {where.filename}, line {where.lineno}."
        ) from error


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__qualname__))
