"""Estimates the lift over a stretch of tasks, by augmented inverse probability weighting.

Each task adds the forecast lift, plus (reward - forecast) / (the chance of its arm), negated if it
was held out. That is unbiased whatever the forecast, and a good forecast narrows the interval.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Self

from pydantic import BaseModel, Field, model_validator

from seasoned.core.records import Assignment, Scores, Usage
from seasoned.stats.intervals import bounded_margin, standard_errors
from seasoned.stats.lift.ratings import Ratings, Sums, judged_lift, rated_lift
from seasoned_client.schemas.lift import ArmFigures, Difference, SpanLift

_FEWEST_COSTS = 10


@dataclass(slots=True)  # Each task updates many of these, and a model's fields are slow to set.
class Moments:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float, deviation: float, sign: int = 1) -> None:
        self.count += sign
        self.total += sign * value
        self.squares += sign * deviation**2

    @property
    def mean(self) -> float:
        return self.total / self.count


class TokenMoments(BaseModel):
    """Of the tokens read and written, so that their cost can be worked out at any prices."""

    read: Moments = Field(default_factory=Moments)
    written: Moments = Field(default_factory=Moments)
    products: float = 0.0

    def add(self, usage: Usage, sign: int) -> None:
        self.read.add(usage.prompt_tokens, usage.prompt_tokens, sign)
        self.written.add(usage.completion_tokens, usage.completion_tokens, sign)
        self.products += sign * usage.prompt_tokens * usage.completion_tokens

    def priced(self, prices: tuple[float, float]) -> Moments:
        a, b = (price / 1e6 for price in prices)
        squares = a**2 * self.read.squares + 2 * a * b * self.products + b**2 * self.written.squares
        total = a * self.read.total + b * self.written.total
        return Moments(count=self.read.count, total=total, squares=squares)


class ArmTotals(BaseModel):
    errors: int = 0
    scored: int = 0
    reward: float = 0.0
    tokens: Moments = Field(default_factory=Moments)
    calls: Moments = Field(default_factory=Moments)
    by_kind: TokenMoments = Field(default_factory=TokenMoments)
    ratings: Ratings = Field(default_factory=Ratings)

    @model_validator(mode="after")
    def _from_format_1(self) -> Self:
        """Then every reward was a rating. Their squares were not kept, and are at most the sum."""
        if "ratings" not in self.model_fields_set:
            self.ratings.rated = Sums(count=self.scored, total=self.reward, squares=self.reward)
        return self

    def figures(self) -> ArmFigures:
        ran = self.calls.count
        return ArmFigures(
            tasks=ran + self.errors,
            errors=self.errors,
            missing=ran - self.scored,
            reward=self.reward / self.scored if self.scored else None,
        )


class Span(BaseModel):
    first_task: int = 0
    since: int = 0
    """The journal position at which it began."""
    with_memory: ArmTotals = Field(default_factory=ArmTotals)
    held_out: ArmTotals = Field(default_factory=ArmTotals)
    likely: Moments = Field(default_factory=Moments)
    worst: Moments = Field(default_factory=Moments)
    best: Moments = Field(default_factory=Moments)
    """These three take an unknown reward as its forecast, the worst for memory, and the best."""

    @property
    def tasks(self) -> int:
        return self.likely.count

    def add(self, assignment: Assignment, scores: Scores, usage: Usage, sign: int = 1) -> None:
        """Count a task. With a sign of -1, remove one that was counted."""
        arm = self._arm(assignment)
        arm.tokens.add(usage.tokens, usage.tokens, sign)
        arm.by_kind.add(usage, sign)
        arm.calls.add(usage.calls, usage.calls, sign)
        if scores.reward is not None:
            arm.scored += sign
            arm.reward += sign * scores.reward
        arm.ratings.add(scores.reward, scores.judged, sign)
        self._add_terms(assignment, scores.reward, sign)

    def add_error(self, assignment: Assignment, sign: int = 1) -> None:
        self._arm(assignment).errors += sign
        self._add_terms(assignment, None, sign)

    def lift(self, holdout: float, prices: tuple[float, float] | None = None) -> SpanLift | None:
        """Return the lift, or None until each arm has had a task."""
        ours, theirs = self.with_memory, self.held_out
        with_memory, held_out = ours.figures(), theirs.figures()
        if not (with_memory.tasks and held_out.tasks):
            return None
        scale = 1 / min(holdout, 1 - holdout)
        below, above = (bounded_margin(side.squares, scale) for side in (self.worst, self.best))
        reward = Difference(
            estimate=_possible(self.likely.mean),
            low=_possible(self.worst.mean - below / self.tasks),
            high=_possible(self.best.mean + above / self.tasks),
        )
        return SpanLift(
            **dict(reward),
            verdict=reward.finding,
            first_task=self.first_task,
            with_memory=with_memory,
            held_out=held_out,
            worst_case=(_possible(self.worst.mean), _possible(self.best.mean)),
            tokens=_cost(ours.tokens, theirs.tokens),
            calls=_cost(ours.calls, theirs.calls),
            money=_cost(ours.by_kind.priced(prices), theirs.by_kind.priced(prices))
            if prices
            else None,
            rated=rated_lift(ours.ratings, theirs.ratings, (with_memory.tasks, held_out.tasks)),
            judged=judged_lift(ours.ratings, theirs.ratings),
        )

    def _arm(self, assignment: Assignment) -> ArmTotals:
        return self.held_out if assignment.held_out else self.with_memory

    def _add_terms(self, assignment: Assignment, reward: float | None, sign: int) -> None:
        with_memory, without = assignment.forecast
        if assignment.held_out:
            forecast, weight, worst = without, -1 / assignment.holdout, 1.0
        else:
            forecast, weight, worst = with_memory, 1 / (1 - assignment.holdout), 0.0
        for sums, unknown in ((self.likely, forecast), (self.worst, worst), (self.best, 1 - worst)):
            surprise = weight * ((unknown if reward is None else reward) - forecast)
            sums.add(with_memory - without + surprise, surprise, sign)


def _possible(lift: float) -> float:
    return max(-1.0, min(lift, 1.0))


def _cost(ours: Moments, theirs: Moments) -> Difference | None:
    if (fewer := min(ours.count, theirs.count)) < _FEWEST_COSTS:
        return None
    variance = sum(
        max(arm.squares / arm.count - arm.mean**2, 0.0) / (arm.count - 1) for arm in (ours, theirs)
    )
    estimate, margin = ours.mean - theirs.mean, standard_errors(fewer) * sqrt(variance)
    return Difference(estimate=estimate, low=estimate - margin, high=estimate + margin)
