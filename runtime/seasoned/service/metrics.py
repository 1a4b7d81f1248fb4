"""Prometheus metrics, read from the ledger and the store.

No process keeps a counter, so the figures cover all actors and nodes, and outlive any of them.
"""

import math
import re
from collections.abc import Iterable
from itertools import accumulate
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)

from seasoned.core.concurrency import together
from seasoned.core.records import Role, Stage, Usage
from seasoned.core.totals import STAGE_BOUNDS, Timings, Totals
from seasoned.experience.search import Kind, count_stored
from seasoned.service.tasks import TaskService
from seasoned.stats.lift.log import live_lift
from seasoned.storage.view import View
from seasoned_client.schemas.cascade import CascadeFigures
from seasoned_client.schemas.lift import ArmFigures, Difference, Lift

_HEADER = re.compile(rb"^# HELP .*\n# TYPE .*\n", re.MULTILINE)
_UNKNOWN = Difference(estimate=math.nan, low=math.nan, high=math.nan)
_EMPTY_ARM = ArmFigures(tasks=0, errors=0, missing=0, reward=None)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"seasoned_{name}", meaning, labels=["memory_namespace", *labels])


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"seasoned_{name}", meaning, labels=["memory_namespace", *labels])


class _Figures:
    """Its attributes are families of metrics."""

    lasting = True
    """False if time alone would change them."""

    def collect(self) -> Iterable[Metric]:
        return (each for each in vars(self).values() if isinstance(each, Metric))

    def text(self) -> bytes:
        return generate_latest(self)

    def headers(self) -> list[bytes]:
        return _HEADER.findall(self.text())

    def samples(self) -> list[bytes]:
        """The lines under each header, since a family's must stand together for all namespaces."""
        return _HEADER.split(self.text())[1:]


class ServiceFigures(_Figures):
    def __init__(self) -> None:
        self.up = GaugeMetricFamily("seasoned_up", "0 while the part fails.", labels=["part"])
        self.workers = GaugeMetricFamily("seasoned_workers", "Worker processes in this cluster.")
        self.queue_limit = GaugeMetricFamily("seasoned_queue_limit", "Tasks for each namespace.")


class StoreFigures(_Figures):
    def __init__(self) -> None:
        self.items = _gauge("memory_items", "Episodes, and active cases and lessons.", "kind")

    async def read(self, service: TaskService, name: str) -> None:
        store, kinds = await service.supervision.store(), get_args(Kind)
        counts = await together(*(count_stored(store, name, kind) for kind in kinds))
        for kind, count in zip(kinds, counts, strict=True):
            self.items.add_metric([name, kind], count)


class LedgerFigures(_Figures):
    def __init__(self) -> None:
        self.tasks = _gauge("tasks", "Tasks by status.", "status")
        self.depth = _gauge("queue_depth", "Tasks that are queued.")
        self.age = _gauge("queue_age_seconds", "Of the oldest unfinished task.")
        self.reward = SummaryMetricFamily(
            "seasoned_reward", "Of scored first attempts.", labels=["memory_namespace"]
        )
        self.stages = HistogramMetricFamily(
            "seasoned_stage_seconds", "Per episode.", labels=["memory_namespace", "stage"]
        )
        self.calls = _counter("model_calls", "Calls of a language model.", "role")
        self.tokens = _counter("model_tokens", "Tokens read and written.", "role", "kind")
        self.unreadable = _counter("unreadable_replies", "Replies of the wrong shape.", "role")
        self.version = _gauge("memory_version", "Rises when what can be retrieved changes.")
        self.admissions = _counter("admissions", "Items that became retrievable.", "kind")
        self.prunes = _counter("prunes", "Items that ceased to be retrievable.", "kind")
        self.lag = _gauge("consolidator_lag_events", "Journal events not yet reached.", "loop")
        self.shed = _counter("review_shed_tasks", "Tasks that review skipped in order to keep up.")
        self.bypassed = _counter("bypassed_calls", "Proxied calls that had to do without memory.")
        self.lost_writes = _counter("lost_writes", "Times that the ledger has lost writes.")
        self.adapter = _gauge("adapter_info", "1 for an adapter that is serving.", "adapter")
        self.training_failed = _gauge("training_failed", "1 if the latest job failed.")
        self.fitted = _gauge("learner_fitted_tasks", "Finished at its latest fit.", "learner")
        self.fit_failed = _gauge("learner_failed", "1 if its latest fit failed.", "learner")
        self.lift = _gauge("lift", "In first-attempt reward, against no memory.", "span", "value")
        self.lift_cost = _gauge("lift_cost", "Per task, against no memory.", "unit", "value")
        self.uneven = _gauge("ratings_uneven", "1 if the rated tasks are not a random sample.")
        self.agreement = _gauge("judge_agreement", "With people, on what both scored.", "measure")
        self.judge_skipped = _counter("judge_skipped_turns", "Sampled turns that got no score.")
        self.arms = _gauge("lift_tasks", "Those behind the lift.", "arm", "outcome")
        self.answers = _counter("cascade_answers", "Tasks and proxied calls.", "mode", "tier")
        self.agreeing = _gauge("cascade_agreement", "Of the served answers.", "mode", "value")
        self.audits = _gauge("cascade_audits", "By outcome.", "mode", "outcome")
        self.budget = _gauge("cascade_budget", "Wrong answers that there is room for.", "mode")
        self.saved = _gauge("cascade_saved", "Net of audits and learning.", "mode", "unit")
        self.corrected = _counter("cascade_corrected", "Served answers that a person corrected.")
        self.backed_off = _gauge("cascade_backed_off", "1 while it has backed off.", "mode")

    async def read(self, service: TaskService, name: str) -> None:
        ledger = service.ledger
        counts, waited = await ledger.counts(name), await ledger.waited(name)
        usage, view = await ledger.charge(name, {}), await View.read(ledger, name)
        head = await ledger.head(name)
        for status, count in counts.items():
            self.tasks.add_metric([name, status], count)
        self.depth.add_metric([name], counts["queued"])
        self.age.add_metric([name], waited)
        for role in get_args(Role):
            used = usage.get(role, Usage())
            self.calls.add_metric([name, role], used.calls)
            self.tokens.add_metric([name, role, "prompt"], used.prompt_tokens)
            self.tokens.add_metric([name, role, "completion"], used.completion_tokens)
            self.unreadable.add_metric([name, role], used.unreadable)
        self.lost_writes.add_metric([name], view.lost_writes)
        self.version.add_metric([name], view.admission.version)
        self.lag.add_metric([name, "admission"], head - view.admission.cursor)
        self.lag.add_metric([name, "review"], head - view.method.cursor)
        self.shed.add_metric([name], view.method.shed)
        self.judge_skipped.add_metric([name], view.judge.skipped)
        for adapter in view.serving.adapters.values() or ["none"]:
            self.adapter.add_metric([name, adapter], 1)
        self.training_failed.add_metric([name], bool(view.serving.failure))
        for learner, fit in view.serving.fits.items():
            self.fitted.add_metric([name, learner], fit.began_at)
            self.fit_failed.add_metric([name, learner], bool(fit.failure))
        self._add_totals(name, view.admission.totals)
        self._add_lift(name, await live_lift(ledger, name, service.settings.prices()))
        if cascade := await service.cascade(name):
            self._add_cascade(name, cascade)
        self.lasting = not (counts["queued"] or counts["running"] or (cascade and cascade.alert))

    def _add_cascade(self, name: str, cascade: CascadeFigures) -> None:
        mode = "shadow" if cascade.shadow else "live"
        for tier, share in cascade.tiers.items():
            self.answers.add_metric([name, mode, tier], round(share * cascade.tasks))
        agreement = {"target": cascade.target} | dict(cascade.agreement or {})
        for value, share in agreement.items():
            self.agreeing.add_metric([name, mode, value], share)
        agreed = cascade.audits - cascade.disagreed - cascade.unsettled
        audits = {"agreed": agreed, "disagreed": cascade.disagreed, "unsettled": cascade.unsettled}
        for outcome, count in audits.items():
            self.audits.add_metric([name, mode, outcome], count)
        for unit in ("calls", "tokens", "seconds", "money"):
            if (amount := getattr(cascade.saved, unit)) is not None:
                self.saved.add_metric([name, mode, unit], amount)
        self.budget.add_metric([name, mode], cascade.budget)
        self.corrected.add_metric([name], cascade.corrected)
        self.backed_off.add_metric([name, mode], bool(cascade.alert))

    def _add_lift(self, name: str, lift: Lift | None) -> None:
        epochs = lift.epochs if lift else []
        previous, current = [None, None, *epochs][-2:]
        for gauge, label, difference in (
            (self.lift, "leading", lift and lift.leading),
            (self.lift, "all", lift),
            (self.lift, "rated", lift and lift.rated),
            (self.lift, "judged", lift and lift.judged),
            (self.lift, "previous_epoch", previous),
            (self.lift, "current_epoch", current),
            (self.lift_cost, "tokens", lift and lift.tokens),
            (self.lift_cost, "calls", lift and lift.calls),
            (self.lift_cost, "money", lift and lift.money),
        ):
            for value in Difference.model_fields:
                gauge.add_metric([name, label, value], getattr(difference or _UNKNOWN, value))
        for label in ("with_memory", "held_out"):
            arm: ArmFigures = getattr(lift, label, _EMPTY_ARM)
            self.arms.add_metric([name, label, "scored"], arm.tasks - arm.errors - arm.missing)
            self.arms.add_metric([name, label, "missing"], arm.missing)
            self.arms.add_metric([name, label, "error"], arm.errors)
        self.uneven.add_metric([name], bool(lift and lift.warnings))
        agreement = lift and lift.judged and lift.judged.agreement
        for measure in ("share", "kappa"):
            found = getattr(agreement, measure, None)
            self.agreement.add_metric([name, measure], math.nan if found is None else found)

    def _add_totals(self, name: str, totals: Totals) -> None:
        self.bypassed.add_metric([name], totals.bypassed)
        self.reward.add_metric([name], totals.scored, totals.reward)
        for stage in get_args(Stage):
            timings = totals.stages.get(stage, Timings())
            buckets = zip(
                [*map(str, STAGE_BOUNDS), "+Inf"], accumulate(timings.counts), strict=True
            )
            self.stages.add_metric([name, stage], list(buckets), timings.seconds)
        for kind in ("case", "lesson"):
            self.admissions.add_metric([name, kind], totals.admitted.get(kind, 0))
            self.prunes.add_metric([name, kind], totals.pruned.get(kind, 0))
