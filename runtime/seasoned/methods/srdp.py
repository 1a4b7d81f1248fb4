"""SRDP: choosing which cases to show is an action, and its value is learned from outcomes.

Values move with every episode, since they are read off the outcome log. The kernels move on the
slow loop, in shrinking steps.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat

from seasoned.core.concurrency import together
from seasoned.core.plugins import environment_by_name
from seasoned.core.protocols import Lookup, Memory, Recall, Review, Revision
from seasoned.core.records import Episode, Outcome, Record
from seasoned.experience.search import Near, Neighbourhood
from seasoned.methods import soft_policy
from seasoned.methods.relevance import relevant, trusted_matches

_ANY_READ, _ANY_CASE, _VOID = "(any read)", "(any case)", "(void)"
_RECENT_TASKS = 128
_MEASURED_AT_ONCE = 32
"""Each takes a search, so a larger batch is sampled."""
_NARROWEST = 0.005


class Tuning(Record):
    """What the slow loop has learned of the stream's geometry, in cosine distances."""

    bandwidth: float = 0.05
    """Of the prior over cases."""
    reach: float = 0.4
    """The bandwidth of the kernel over outcomes."""
    void_distance: float = 1.0
    coverage_radius: float | None = None
    """Nine in ten recent tasks had a case this near."""
    tasks: int = 0
    recent: tuple[tuple[float, float], ...] = ()
    """Each recent task's distance to its nearest case, and to the last that it could be shown."""

    @classmethod
    def for_reading(cls, state: Mapping[str, JsonValue]) -> Self:
        """Without `recent`, which is long and which only a review needs."""
        return cls.model_validate({**state, "recent": ()})


class Srdp(Memory):
    class Options(Record):
        k: int = Field(default=4, ge=1, le=64)
        candidates: int = Field(default=16, ge=1, le=256)
        outcomes: int = Field(default=48, ge=1, le=10_000)
        alpha: PositiveFloat = 0.1
        gamma: float = Field(default=0.95, ge=0, lt=1)
        prior_weight: NonNegativeFloat = 2.0
        value_decay: float = Field(default=1.0, gt=0.5, le=1)
        value_floor: float = Field(default=0.05, ge=0, le=1)
        memory_floor: float = Field(default=0.02, ge=0, le=1)

    options: Options

    @cached_property
    def screens_cases(self) -> bool:
        """Whether to hide the cases that are unrelated, or about another code."""
        return not environment_by_name(self.settings).any_case_helps

    async def read(self, lookup: Lookup) -> Recall:
        options = self.options
        found = await lookup.experience.near(
            lookup.text,
            cases=max(options.candidates, options.k),
            outcomes=options.outcomes,
            scope="step" if lookup.step else "task",
            recent_after=lookup.position - 2 * options.outcomes,
        )
        if self.screens_cases:
            found = replace(found, cases=relevant(lookup.text, found.cases))
        return self.choose(lookup, found)

    def choose(self, lookup: Lookup, found: Neighbourhood) -> Recall:
        options, tuning = self.options, Tuning.for_reading(lookup.state)
        prior = soft_policy.log_prior(
            (1 - near.similarity for near in found.cases), tuning.void_distance, tuning.bandwidth
        )
        q = self._values([near.id for near in found.cases], found.outcomes, tuning.reach)
        policy = soft_policy.improve(prior, q, options.alpha)
        # The kernels describe the stream's usual task, so they would hide these.
        matches = trusted_matches(lookup.text, found)
        sure = [found.cases.index(near) for near in matches[: options.k]]
        policy[sure] = -np.inf
        random = None if lookup.frozen else lookup.random
        others = soft_policy.draw(policy, options.k - len(sure), random)
        drawn = [*((index, 1.0) for index in sure), *others]
        forced = lookup.frozen or len(drawn) == options.k
        stop = 1.0 if forced else soft_policy.chance_of_stopping(policy, (i for i, _ in drawn))
        return Recall(
            items=tuple(found.cases[index].record for index in (*sure, *sorted(dict(others)))),
            shown=tuple(found.cases[index].shown(chance) for index, chance in drawn),
            value=soft_policy.soft_value(prior, q, options.alpha),
            stop_probability=stop,
        )

    def _values(
        self, cases: Sequence[str], outcomes: Sequence[Near[Outcome]], reach: float
    ) -> soft_policy.Array:
        """Q for each case, then for the void: how neighbouring reads that showed it turned out."""
        options = self.options
        samples: dict[str, list[tuple[float, float]]] = defaultdict(list)
        offered = set(cases)
        for near in sorted(outcomes, key=lambda near: near.born):
            outcome = near.record
            target = soft_policy.backup(outcome.reward or 0.0, outcome.next_value, options.gamma)
            sample = (math.exp((near.similarity - 1) / reach), target)
            shown = offered.intersection(outcome.shown)
            for group in (_ANY_READ, *shown, _ANY_CASE if outcome.shown else _VOID):
                samples[group].append(sample)

        def average(group: str, prior: float) -> float:
            return soft_policy.kernel_average(
                samples[group],
                prior,
                options.prior_weight,
                options.value_decay,
                options.value_floor,
            )

        # An unused case is presumed to do as cases do around here, which the void case may beat.
        usual = soft_policy.kernel_average(samples[_ANY_READ], prior=0.0, prior_weight=0.0)
        with_cases = average(_ANY_CASE, usual)
        return np.array([*(average(id, with_cases) for id in cases), average(_VOID, usual)])

    async def consolidate(self, review: Review) -> Revision:
        old = Tuning.model_validate(review.state)
        stride = max(math.ceil(len(review.tasks) / _MEASURED_AT_ONCE), 1)
        measured = await together(*(self._measure(review, task) for task in review.tasks[::stride]))
        if not (fresh := [distances for distances in measured if distances]):
            return Revision()
        recent = (*old.recent, *fresh)[-_RECENT_TASKS:]
        nearest, last = np.array(recent).T
        count = round(len(review.tasks) * len(fresh) / len(measured))
        tasks = old.tasks + count
        rho = min(count * max(1 / tasks, self.options.memory_floor), 1.0)

        def moved(value: float, target: float) -> float:
            return value + rho * (max(float(target), _NARROWEST) - value)

        # The prior falls by e^2 from a typical task's nearest case to its last. The void case sits
        # well past the last, so that it wins unaided only for a task unlike anything seen.
        bandwidth = moved(old.bandwidth, float(np.median(last - nearest)) / 2)
        new = Tuning(
            bandwidth=bandwidth,
            reach=moved(old.reach, float(np.median(last))),
            void_distance=moved(old.void_distance, float(np.quantile(last, 0.95)) + 2 * bandwidth),
            coverage_radius=float(np.quantile(nearest, 0.9)),
            tasks=tasks,
            recent=recent,
        )
        return Revision(state=new.model_dump(mode="json"))

    async def _measure(self, review: Review, task: Sequence[Episode]) -> tuple[float, float] | None:
        wanted = max(self.options.k, 2)
        found = await review.experience.near(task[0].input, cases=wanted + 1)
        own = {episode.id for episode in task}
        others = [near for near in found.cases if own.isdisjoint(near.record.parents[:1])][:wanted]
        if not others:
            return None
        nearest, last = (round(max(1 - others[i].similarity, 0.0), 4) for i in (0, -1))
        return nearest, last
