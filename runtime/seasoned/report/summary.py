"""The figures of one run, read from what it left in the ledger."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean
from typing import Literal

from seasoned.core.documents import Manifest, RunState
from seasoned.core.records import Record, Role, Usage
from seasoned.experience.provenance.reproduction import Reproduction
from seasoned.experience.search import Experience
from seasoned.models.metering import Tally, combine, since, total
from seasoned.report.failures import FailureGroup, FailureKind, group_failures
from seasoned.report.held_out import HeldOut, held_out_figures
from seasoned.report.results import RunResults, cost_of, usage_of
from seasoned.report.sources import Source
from seasoned.report.totals import StreamTotals
from seasoned.runner.standing import MemorySize, Standing
from seasoned.stats.intervals import Interval, bounded_mean
from seasoned.stats.rewards import FieldAccuracy, field_accuracies, has_partial_credit
from seasoned.storage.ledger.base import Ledger
from seasoned_client.schemas.cascade import CascadeFigures
from seasoned_client.schemas.lift import Difference, Finding, Lift

Verdict = Finding | Literal["not measured"]

FAILURE_KINDS = 50


class RunFacts(Record):
    """See `Manifest`."""

    number: int
    file: str
    state: RunState
    started: float | None
    ended: float | None
    profile: dict[str, str]
    settings: dict[str, str]
    attempts: int
    used_memory: bool
    inherited: int
    held_out_tasks: int
    erased: bool


class Summary(Record):
    """What `seasoned run --json` prints."""

    run: RunFacts
    verdict: Verdict
    tasks: int
    succeeded: int
    failed: int
    errors: int
    unscored: int
    unfinished: int
    success_rate: float | None
    first_attempt_success_rate: float | None
    partial_credit: bool
    """Whether answers can be partly right, so that reports lead with the mean reward."""
    mean_reward: float | None
    first_attempt_mean_reward: float | None
    reward_interval: Interval | None
    fields: dict[str, FieldAccuracy]
    answered_by: dict[str, int]
    """How many tasks the executor, each learner and a copied case answered."""
    sources: list[Source]
    without_a_call: int
    failures: list[FailureKind]
    empty_replies: int
    """Tasks of the stream that ended because the model said nothing."""
    unreadable_replies: int
    """Calls, in any role, whose reply did not have the requested shape."""
    llm_calls: int
    """Made to answer the stream's tasks and learn from them. The evaluation's are in `eval`."""
    usage: dict[Role, Usage]
    """Calls and tokens of the whole run, with its evaluations and executions that were lost."""
    cost: float | None
    """Of the whole run. None where no prices were given."""
    seconds: float
    generated: bool
    eval: HeldOut | None
    lift: Lift | None
    """Live: against those of the run's own tasks that were drawn to get no memory."""
    memory: MemorySize
    namespace_lift: Lift | None
    cascade: CascadeFigures | None
    reproduction: Reproduction | None
    """These four are of the whole namespace, as the run left it."""
    report: str | None = None

    @property
    def finished(self) -> bool:
        return self.run.state == "finished"

    @property
    def deciding_lift(self) -> Difference | None:
        return _deciding_lift(self.run.used_memory, self.eval, self.lift)


async def summarise_results(
    ledger: Ledger, experience: Experience, manifest: Manifest, results: RunResults
) -> Summary:
    standing = await Standing.of(ledger, experience, manifest)
    failures = group_failures(results, manifest.used_memory)
    return await summary_of(ledger, experience.namespace, manifest, results, standing, failures)


async def summary_of(
    ledger: Ledger,
    namespace: str,
    manifest: Manifest,
    results: RunResults,
    standing: Standing,
    failures: Sequence[FailureGroup],
) -> Summary:
    """For the run's page, which needs the standing and the failures itself too."""
    stream = StreamTotals(manifest, results.stream.values())
    statuses, firsts = stream.statuses, stream.first_rewards
    ended = statuses["succeeded"] + statuses["failed"] + statuses["error"] + statuses["unscored"]
    unfinished = len(manifest.task_ids) - ended
    reward = bounded_mean(stream.rewards) if stream.rewards else None
    first_successes = sum(each >= manifest.success_threshold for each in firsts)
    # An answer with fields counts as partial credit, so other streams need not be read again.
    with_fields = results.stream.values() if stream.partial_credit else ()
    usage = await _usage(ledger, namespace, manifest)
    held_out, lift = held_out_figures(manifest, results), _own_lift(manifest, stream, standing)
    deciding = _deciding_lift(manifest.used_memory, held_out, lift)
    state = manifest.state or ("interrupted" if unfinished else "finished")
    return Summary(
        run=RunFacts(**manifest.model_dump(include=set(RunFacts.model_fields)) | {"state": state}),
        verdict=deciding.finding if deciding else "not measured",
        tasks=len(manifest.task_ids),
        succeeded=statuses["succeeded"],
        failed=statuses["failed"],
        errors=statuses["error"],
        unscored=statuses["unscored"],
        unfinished=unfinished,
        success_rate=statuses["succeeded"] / len(stream.rewards) if reward else None,
        first_attempt_success_rate=first_successes / len(firsts) if firsts else None,
        partial_credit=stream.partial_credit
        or has_partial_credit(chain(results.with_memory.values(), results.baseline.values())),
        mean_reward=reward.estimate if reward else None,
        first_attempt_mean_reward=fmean(firsts) if firsts else None,
        reward_interval=reward,
        fields=field_accuracies(each.fields for each in with_fields if each.fields),
        answered_by=stream.sources.answered_by(),
        sources=stream.sources.listed(),
        without_a_call=stream.sources.without_a_call,
        failures=[group.kind for group in failures[:FAILURE_KINDS]],
        empty_replies=stream.empty_replies,
        unreadable_replies=total(usage).unreadable,
        llm_calls=_stream_calls(usage, stream.usage, results),
        usage=usage,
        cost=cost_of(usage, manifest),
        seconds=manifest.seconds,
        generated=manifest.generated,
        eval=held_out,
        lift=lift,
        memory=standing.memory,
        namespace_lift=standing.lift,
        cascade=standing.cascade,
        reproduction=standing.reproduction,
    )


def lift_tasks(lift: Lift) -> int:
    return lift.with_memory.tasks + lift.held_out.tasks


def _deciding_lift(
    used_memory: bool, held_out: HeldOut | None, live: Lift | None
) -> Difference | None:
    """That of the held-out tasks if there is one, since a paired comparison is more precise."""
    if not used_memory:
        return None
    if held_out and held_out.reward_lift:
        return Difference(**dict(held_out.reward_lift))
    return live.leading if live else None


def _own_lift(manifest: Manifest, stream: StreamTotals, standing: Standing) -> Lift | None:
    lift = stream.lift.lift(manifest.prices.get("executor"))
    if lift or manifest.started is not None or not (manifest.used_memory and standing.lift):
        return lift
    # Format 1 kept only the namespace's lift, which is another run's too if it has more tasks.
    return standing.lift if lift_tasks(standing.lift) <= stream.statuses.total() else None


async def _usage(ledger: Ledger, namespace: str, manifest: Manifest) -> Tally:
    if manifest.opening_usage is None:
        return manifest.usage
    return combine(
        manifest.usage, since(await ledger.charge(namespace, {}), manifest.opening_usage)
    )


def _stream_calls(usage: Tally, stream: Tally, results: RunResults) -> int:
    """Not the run's total, which also counts evaluations that have since been replaced."""
    held_out = usage_of([*results.with_memory.values(), *results.baseline.values()])
    others = since(usage, combine(stream, held_out))
    learning = sum(max(rest.calls, 0) for role, rest in others.items() if role != "executor")
    return total(stream).calls + learning
