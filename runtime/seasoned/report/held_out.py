"""The figures of an evaluation: the same tasks with memory frozen, and with none."""

from collections import Counter
from collections.abc import Sequence

from seasoned.core.documents import Manifest
from seasoned.core.records import Record, Result
from seasoned.models.metering import total
from seasoned.report.results import (
    RunResults,
    cost_of,
    first_attempt_reward,
    is_scored,
    mean_reward,
    success_rate,
    usage_of,
)
from seasoned.report.sources import Source, Sources
from seasoned.stats.intervals import Interval, paired_means
from seasoned.stats.rewards import FieldAccuracy, field_accuracies


class PerTask(Record):
    """Model use in one arm, as a mean over the tasks that were scored in both."""

    calls: float
    tokens: float
    cost: float | None


class HeldOut(Record):
    """Rates are of the last attempt, unless they say otherwise. The baseline has no memory."""

    tasks: int
    repeated: int
    """How many of them were in the stream too, and so were not really held out."""
    scored: int
    baseline_scored: int
    success_rate: float | None
    baseline_success_rate: float | None
    interval: Interval | None
    baseline_interval: Interval | None
    mean_reward: float | None
    baseline_mean_reward: float | None
    first_attempt_mean_reward: float | None
    baseline_first_attempt_mean_reward: float | None
    reward_interval: Interval | None
    baseline_reward_interval: Interval | None
    fields: dict[str, FieldAccuracy]
    baseline_fields: dict[str, FieldAccuracy]
    errors: int
    baseline_errors: int
    empty_replies: int
    baseline_empty_replies: int
    answered_by: dict[str, int]
    sources: list[Source]
    without_a_call: int
    """These three are of the arm with memory."""
    paired: int
    """Tasks that were scored in both arms. The lift is measured on these."""
    gained: int
    lost: int
    better: int
    worse: int
    """Tasks whose reward was higher with memory, and lower."""
    lift: Interval | None
    """The difference in success rate."""
    reward_lift: Interval | None
    """The difference in mean reward, which also counts partial credit. It gives the verdict."""
    first_attempt_lift: Interval | None
    llm_calls: int
    cost: float | None
    per_task: PerTask | None
    baseline_per_task: PerTask | None


def held_out_figures(manifest: Manifest, results: RunResults) -> HeldOut | None:
    if (evaluation := manifest.evaluation) is None:
        return None
    ours, baseline = results.with_memory.values(), results.baseline.values()
    pairs, sources = results.pairs(), Sources(ours)
    sides = [a for a, _ in pairs], [b for _, b in pairs]
    outcomes = Counter((a.status, b.status) for a, b in pairs)
    rate, baseline_rate = success_rate(ours), success_rate(baseline)
    reward, baseline_reward = mean_reward(ours), mean_reward(baseline)
    usage = usage_of([*ours, *baseline] if len(evaluation.queues) > 1 else ours)
    successes = [[each.status == "succeeded" for each in side] for side in sides]
    rewards = [[each.reward or 0.0 for each in side] for side in sides]
    firsts = [[each.first_reward or 0.0 for each in side] for side in sides]
    return HeldOut(
        tasks=len(evaluation.task_ids),
        repeated=evaluation.repeated,
        scored=sum(map(is_scored, ours)),
        baseline_scored=sum(map(is_scored, baseline)),
        success_rate=rate.estimate if rate else None,
        baseline_success_rate=baseline_rate.estimate if baseline_rate else None,
        interval=rate,
        baseline_interval=baseline_rate,
        mean_reward=reward.estimate if reward else None,
        baseline_mean_reward=baseline_reward.estimate if baseline_reward else None,
        first_attempt_mean_reward=first_attempt_reward(ours),
        baseline_first_attempt_mean_reward=first_attempt_reward(baseline),
        reward_interval=reward,
        baseline_reward_interval=baseline_reward,
        fields=field_accuracies(each.fields for each in ours),
        baseline_fields=field_accuracies(each.fields for each in baseline),
        errors=sum(result.status == "error" for result in ours),
        baseline_errors=sum(result.status == "error" for result in baseline),
        empty_replies=sum(result.stop == "empty" for result in ours),
        baseline_empty_replies=sum(result.stop == "empty" for result in baseline),
        answered_by=sources.answered_by(),
        sources=sources.listed(),
        without_a_call=sources.without_a_call,
        paired=len(pairs),
        gained=outcomes["succeeded", "failed"],
        lost=outcomes["failed", "succeeded"],
        better=sum(a > b for a, b in zip(*rewards, strict=True)),
        worse=sum(a < b for a, b in zip(*rewards, strict=True)),
        lift=paired_means(*successes) if pairs else None,
        reward_lift=paired_means(*rewards) if pairs else None,
        first_attempt_lift=paired_means(*firsts) if pairs else None,
        llm_calls=total(usage).calls,
        cost=cost_of(usage, manifest),
        per_task=_per_task(sides[0], manifest),
        baseline_per_task=_per_task(sides[1], manifest),
    )


def _per_task(results: Sequence[Result], manifest: Manifest) -> PerTask | None:
    if not results:
        return None
    usage, tasks = usage_of(results), len(results)
    cost = cost_of(usage, manifest)
    return PerTask(
        calls=total(usage).calls / tasks,
        tokens=total(usage).tokens / tasks,
        cost=None if cost is None else cost / tasks,
    )
