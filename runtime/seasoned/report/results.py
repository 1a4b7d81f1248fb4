"""A run's results, and the rates over them.

Rates are over scored tasks. A task that ended in `error` is in no rate, and is counted beside it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from seasoned.core.documents import Manifest
from seasoned.core.records import Result, Role, Task, Usage
from seasoned.runner.feeder import each_result, known_results
from seasoned.runner.on_disk import DiskDict
from seasoned.stats.intervals import Interval, bounded_mean, wilson
from seasoned.storage.ledger.base import TaskQueue

_OUT_FIELDS = ("id", "input", "status", "output", "reward", "shown", "error")
_MOST_IN_MEMORY = 5000


@dataclass(frozen=True)
class RunResults:
    """By id, in the files' order. A task that the ledger lacks is left out."""

    stream: Mapping[str, Result]
    """A long one is on disk, so go through it few times, and without keeping its results."""
    with_memory: dict[str, Result]
    baseline: dict[str, Result]

    @classmethod
    async def read(cls, ledger: TaskQueue, namespace: str, manifest: Manifest) -> Self:
        long = len(manifest.task_ids) > _MOST_IN_MEMORY
        stream: DiskDict[Result] | dict[str, Result] = DiskDict() if long else {}
        async for result in each_result(ledger, namespace, manifest.task_ids):
            stream[result.id] = result
        if (held_out := manifest.evaluation) is None:
            return cls(stream, {}, {})
        return cls(
            stream,
            await known_results(ledger, held_out.memory_lane, held_out.task_ids),
            await known_results(ledger, held_out.baseline_lane, held_out.task_ids),
        )

    def pairs(self) -> list[tuple[Result, Result]]:
        """With memory and without, for each held-out task that was scored in both arms."""
        return [
            (result, self.baseline[id])
            for id, result in self.with_memory.items()
            if id in self.baseline and is_scored(result) and is_scored(self.baseline[id])
        ]


def result_lines(
    manifest: Manifest, results: RunResults, tasks: Mapping[str, Task] | None = None
) -> Iterator[str]:
    """The lines of `--out`, newline included. `tasks` has the text of those not yet submitted."""
    given = tasks or {}
    for id in manifest.task_ids:
        task = given.get(id) or Task(id=id, input="")
        result = results.stream.get(id) or Result(id=id, input=task.input, status="queued")
        # A result in format 1 has no expected answer, and an erased one must not get it back.
        answers = result.expected or (task.answers if task.input == result.input else ())
        line = {name: getattr(result, name) for name in _OUT_FIELDS}
        line["expected"] = answers[0] if answers else None
        yield json.dumps(line | ({"alternatives": answers[1:]} if answers[1:] else {})) + "\n"


def is_scored(result: Result) -> bool:
    return result.status in ("succeeded", "failed")


def success_rate(results: Iterable[Result]) -> Interval | None:
    successes = [result.status == "succeeded" for result in results if is_scored(result)]
    return wilson(sum(successes), len(successes)) if successes else None


def mean_reward(results: Iterable[Result]) -> Interval | None:
    rewards = [result.reward or 0.0 for result in results if is_scored(result)]
    return bounded_mean(rewards) if rewards else None


def first_attempt_reward(results: Iterable[Result]) -> float | None:
    rewards = [result.first_reward for result in results if result.first_reward is not None]
    return fmean(rewards) if rewards else None


def usage_of(results: Iterable[Result]) -> dict[Role, Usage]:
    by_role: dict[Role, list[Usage]] = {}
    for result in results:
        for role, usage in result.usage.items():
            by_role.setdefault(role, []).append(usage)
    # Field by field, since adding 100,000 records would make as many new ones.
    return {
        role: Usage(**{name: sum(getattr(each, name) for each in used) for name, _ in Usage()})
        for role, used in by_role.items()
    }


def cost_of(usage: Mapping[Role, Usage], manifest: Manifest) -> float | None:
    if not manifest.prices:
        return None
    millionths = sum(
        usage[role].prompt_tokens * input_price + usage[role].completion_tokens * output_price
        for role, (input_price, output_price) in manifest.prices.items()
        if role in usage
    )
    return millionths / 1e6
