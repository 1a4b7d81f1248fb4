"""`auto`: learn from the stream which way of using experience pays, net of its model calls."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, cast

from pydantic import Field, JsonValue

from seasoned.core.plugins import reuses_answers
from seasoned.core.protocols import Lookup, Memory, Offer, Recall, Rescored, Review, Revision
from seasoned.core.records import (
    COMMENT,
    EXPLORING,
    Case,
    Episode,
    Lesson,
    Outcome,
    Read,
    Record,
    digest,
)
from seasoned.core.settings import Settings
from seasoned.experience.given import MOST_SHOWN, bearing, overrule
from seasoned.experience.proposals import with_examples
from seasoned.experience.search import Near, Neighbourhood
from seasoned.methods.baselines import copied
from seasoned.methods.comments import from_comments
from seasoned.methods.gated import Gated
from seasoned.methods.mode_shares import (
    EXTRA_CALLS,
    Costs,
    Mode,
    Nearby,
    Shares,
    clearly_better,
    horizon,
)
from seasoned.methods.offers import Bands, unrefuted
from seasoned.methods.outranking import without_outdated
from seasoned.methods.partial_answers import best_partial
from seasoned.methods.rejections import with_rejections
from seasoned.methods.relevance import copyable, fitting_offers, relevant, trusted_matches
from seasoned.methods.srdp import Srdp, Tuning
from seasoned.methods.synthesis import synthesize
from seasoned.stats.lift.holdout import HELD_OUT
from seasoned.toolkit.recalls import joined

# Suffixes of a logged mode, which say why it was chosen. Only reads with none are a random
# sample of the stream.
_NEARBY, _RETRY, _GIVEN, _MATCH = ", nearby", ", retry", ", given lesson", ", match"
_FOLLOW_NEARBY = 0.9
_RECENT_POSITIONS = 128
_RECENT_CASES = 8
_REMEMBERED_TASKS = 2000
"""For revised scores. An older task has at most 14% of its first weight in the tallies."""


class Auto(Memory):
    class Options(Record):
        modes: tuple[Mode, ...] = Field(default=tuple(EXTRA_CALLS), min_length=1)
        call_cost: float = Field(default=0.03, ge=0, le=1)
        """What one model call is worth, in reward."""
        neighbours: int = Field(default=64, ge=1, le=10_000)
        correction_margin: float = Field(default=0.01, ge=0, le=2)
        guidance_k: int = Field(default=3, ge=1, le=32)
        rejected_k: int = Field(default=4, ge=0, le=16)
        """How many rejected replies an outside agent may be shown."""
        cases: Srdp.Options = Srdp.Options()
        lessons: Gated.Options = Gated.Options()

    options: Options
    handles_given_lessons = True
    weighs_offers = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._srdp, self._gated = Srdp(settings), Gated(settings)
        self._srdp.options, self._gated.options = self.options.cases, self.options.lessons
        self._candidates = max(self.options.cases.candidates, self.options.cases.k)

    @cached_property
    def _costs(self) -> Costs:
        offered = [m for m in self.options.modes if m != "nearest" or reuses_answers(self.settings)]
        return {mode: EXTRA_CALLS[mode] * self.options.call_cost for mode in offered or ["none"]}

    @cached_property
    def _opening_shares(self) -> Shares:
        return Shares().after((), self._costs)

    async def read(self, lookup: Lookup) -> Recall:
        options = self.options
        found = await lookup.experience.near(
            lookup.text,
            cases=self._candidates,
            lessons=options.lessons.k,
            outcomes=options.neighbours,
            scope="step" if lookup.step else "task",
            recent_after=lookup.position - _RECENT_POSITIONS,
            recent_cases=_RECENT_CASES,
            given_lessons=MOST_SHOWN,
            comment_lessons=options.lessons.k,
        )
        closest = found.cases[:1]
        if self._srdp.screens_cases:
            lookup = replace(lookup, offers=fitting_offers(lookup.text, found.cases, lookup.offers))
            found = replace(found, cases=relevant(lookup.text, found.cases))
        given = await bearing(lookup, found.lessons)
        offer, serving = self._weigh(lookup, found, overrule(given))
        if offer and serving and (serving == 1 or lookup.random.random() < serving):
            return replace(offer.served(), mode_probability=serving)
        current = without_outdated(found.cases, options.correction_margin, lookup.experience.agent)
        most_rejected = options.rejected_k if lookup.outside and not lookup.step else 0
        found, to_avoid = await with_rejections(
            lookup, replace(found, cases=current), self.settings.success_threshold, most_rejected
        )
        if "mode" not in lookup.scratch:  # It holds for all of an attempt's steps.
            logged, chance = self._choose(lookup, found, overrule(given))
            lookup.scratch["mode"] = logged, chance * (1 - serving)
        logged, chance = lookup.scratch["mode"]
        mode = _mode_of(logged)
        # What people said is offered in every mode alike, so the modes still compare fairly.
        learned = from_comments(found.lessons)[: options.lessons.k]
        if mode == "lessons":
            learned += [
                n for n in found.lessons if not n.record.given and n.record.source != COMMENT
            ]
        found = replace(found, lessons=given + learned)
        recall = joined(await self._recall(mode, lookup, found), to_avoid)
        closest = found.cases[:1] or closest  # Having nothing fit to copy counts against `nearest`.
        guess = digest(closest[0].record.answer) if closest and "nearest" in self._costs else None
        return replace(recall, mode=logged, mode_probability=chance, guess=guess)

    def _weigh(
        self, lookup: Lookup, found: Neighbourhood, overruled: bool
    ) -> tuple[Offer | None, float]:
        """The learners' best offer, and the chance of serving it."""
        margin, success = self.options.correction_margin, self.settings.success_threshold
        if overruled or not (offers := unrefuted(lookup, found, margin, success)):
            return None, 0.0
        usual = self._shares(lookup.state).worth(self._costs)
        bands = Bands.model_validate(_part(lookup.state, "offers"))
        offer, chance = bands.best(offers, usual, self.options.call_cost)
        return offer, float(chance >= 0.5) if lookup.frozen else chance

    def _choose(self, lookup: Lookup, found: Neighbourhood, overruled: bool) -> tuple[str, float]:
        """The mode as it is logged, and the chance of that mode."""
        shares, costs = self._shares(lookup.state), self._costs
        reach = Tuning.for_reading(_part(lookup.state, "cases")).reach
        lasts = horizon(shares.tasks)

        def weight(near: Near[Outcome]) -> float:
            age = (lookup.position - near.born) / lasts
            return math.exp((near.similarity - 1) / reach - age)

        nearby = [
            Nearby(mode, weight(near), near.record.reward or 0.0)
            for near in found.outcomes
            if (mode := _mode_of(near.record.mode)) and not near.record.mode.endswith(_RETRY)
        ]
        best, reason = shares.best(costs), ""
        mode, rival = best, clearly_better(best, nearby, costs)
        chances = {best: 1.0} if lookup.frozen else {m: shares.modes[m].share for m in costs}
        following = 0.0 if rival is None else 1.0 if lookup.frozen else _FOLLOW_NEARBY
        if rival and (lookup.frozen or lookup.random.random() < following):
            mode, reason = rival, _NEARBY
        elif not lookup.frozen:
            [mode] = lookup.random.choices(list(chances), list(chances.values()))

        matches = trusted_matches(lookup.text, found) if "cases" in costs else []

        def hides_match(mode: Mode) -> bool:
            copies_it = mode == "nearest" and found.cases[:1] == matches[:1]
            shows_cases = mode == "cases" or (mode == "lessons" and lookup.outside)
            return bool(matches) and not (copies_it or shows_cases)

        def usable(mode: Mode) -> Mode:
            if hides_match(mode):
                return "cases"
            memory_does_not_pay = mode == "none" and (rival or best) == "none"
            if lookup.outside and mode != "lessons" and not memory_does_not_pay:
                # An outside agent's recall calls no model, and the holdout explores `none` already.
                return "cases" if "cases" in costs else best if best == "lessons" else "none"
            if mode == "nearest" and overruled:  # A copied answer would ignore the lesson.
                return "cases" if "cases" in costs else "none"
            return mode

        if mode == "nearest" and overruled and not lookup.outside:
            reason = _GIVEN
        elif hides_match(mode):
            reason = _MATCH
        mode = usable(mode)
        chance = (1 - following) * sum(p for m, p in chances.items() if usable(m) == mode)
        chance += following if rival and usable(rival) == mode else 0.0
        return mode + (_RETRY if lookup.failures else reason), chance

    async def _recall(self, mode: Mode | None, lookup: Lookup, found: Neighbourhood) -> Recall:
        copying = mode == "nearest" and not lookup.step
        recall = copied(lookup, copyable(lookup.text, found.cases)) if copying else Recall()
        if recall.answer is not None:
            return recall
        if mode == "cases" or (mode == "lessons" and lookup.outside):
            recall = with_examples(self._cases(lookup, found), lookup.offers)
        elif mode == "guidance":
            per_task = self.settings.rollouts * self.settings.attempts
            made = await synthesize(lookup, "strategic", self.options.guidance_k, per_task)
            recall = made or recall
        if mode != "none":
            recall = joined(
                recall, await best_partial(lookup, found, self.settings.success_threshold)
            )
        return _mixed(recall, self._lessons(lookup, found.lessons))

    def _cases(self, lookup: Lookup, found: Neighbourhood) -> Recall:
        # What other modes showed says nothing of a case's worth.
        unrelated = {EXPLORING, *(offer.learner for offer in lookup.offers)}
        outcomes = [
            near
            for near in found.outcomes
            if _mode_of(near.record.mode) in ("cases", "none", None)
            and near.record.mode not in unrelated
        ]
        own = replace(lookup, state=_part(lookup.state, "cases"))
        cases = [near for n, near in enumerate(found.cases) if n < self._candidates or near.match]
        return self._srdp.choose(own, Neighbourhood(cases, [], outcomes))

    def _lessons(self, lookup: Lookup, offered: Sequence[Near[Lesson]]) -> Recall:
        if not offered:
            return Recall()
        return self._gated.choose(replace(lookup, state=_part(lookup.state, "lessons")), offered)

    async def consolidate(self, review: Review) -> Revision:
        shares, reviewed = self._shares(review.state), str(review.state.get("reviewed", "")).split()
        bands = Bands.model_validate(_part(review.state, "offers"))
        for rescored in review.rescored:
            shares, bands = self._revised(shares, bands, rescored, reviewed)
        firsts = [task[0] for task in review.tasks]
        # Once learners answer the easy tasks, the modes get harder ones than the holdout does.
        if any(offer.served for first in firsts for offer in first.reads[0].proposed):
            counted = [None if first.reads[0].mode == HELD_OUT else first for first in firsts]
        else:
            counted = [*firsts]
        shares = shares.after([_rewards_of(each) if each else {} for each in counted], self._costs)
        reviewed += [_short_id(each) if each else "-" for each in counted]
        bands = bands.faded(shares.weight(len(firsts)))
        for first in firsts:
            bands = self._counting(bands, first.reads[0], first.reward, 1.0)
        # Lessons are distilled only from their own mode's tasks, so their cost follows its share.
        met = [t for t in review.tasks if _teaches(t[0]) or _met_lessons(t) or _has_comment(t)]
        cases, lessons = (_part(review.state, name) for name in ("cases", "lessons"))
        tuned = await self._srdp.consolidate(replace(review, state=cases))
        gated = await self._gated.consolidate(replace(review, tasks=met, state=lessons), _teaches)
        cases = cases | dict(tuned.state)
        state: dict[str, JsonValue] = {
            "shares": shares.model_dump(mode="json"),
            "offers": bands.model_dump(mode="json"),
            "cases": cases,
            "lessons": dict(gated.state),
            "coverage_radius": cases.get("coverage_radius"),
            # One string is much quicker for every worker to parse than a list.
            "reviewed": " ".join(reviewed[-_REMEMBERED_TASKS:]),
        }
        return Revision(gated.items, state)

    def _revised(
        self, shares: Shares, bands: Bands, rescored: Rescored, reviewed: Sequence[str]
    ) -> tuple[Shares, Bands]:
        episode, earlier, read = rescored.episode, rescored.earlier, rescored.episode.reads[0]
        if (id := _short_id(episode)) not in reviewed or episode.attempt or episode.rollout:
            return shares, bands
        age, old = reviewed[::-1].index(id), _rewards(read, earlier.reward, earlier.correction)
        bands = self._counting(bands, read, earlier.reward, -shares.weight(age))
        bands = self._counting(bands, read, episode.reward, shares.weight(age))
        return shares.revised(old, _rewards_of(episode), age), bands

    def _counting(self, bands: Bands, read: Read, reward: float | None, weight: float) -> Bands:
        mode = _mode_of(read.mode)
        cost = self._costs.get(mode) if mode else None
        return bands if reward is None else bands.adding(read, reward, cost, weight)

    def _shares(self, state: Mapping[str, JsonValue]) -> Shares:
        if "shares" not in state:
            return self._opening_shares
        shares = Shares.model_validate(state["shares"])
        return (
            shares if shares.modes.keys() == self._costs.keys() else shares.after((), self._costs)
        )


def _mixed(others: Recall, lessons: Recall) -> Recall:
    """The prompt is filled in order, so given lessons go first, and then the nearest items."""
    both = joined(others, lessons)
    similarity = {each.id: each.similarity for each in both.shown}

    def rank(item: Case | Lesson) -> tuple[bool, float]:
        return not (isinstance(item, Lesson) and item.given), -similarity[item.id]

    return replace(both, items=tuple(heapq.merge(others.items, lessons.items, key=rank)))


def _teaches(first: Episode) -> bool:
    return _mode_of(first.reads[0].mode) == "lessons"


def _met_lessons(task: Sequence[Episode]) -> bool:
    """A read that skipped this method, as during an outage, shows given lessons without a draw."""
    reads = (read for episode in task for read in episode.reads)
    return any(read.draws or (read.shown and _mode_of(read.mode) is None) for read in reads)


def _has_comment(task: Sequence[Episode]) -> bool:
    return any(episode.comment for episode in task)


def _short_id(episode: Episode) -> str:
    return digest(episode.id)[:6]


def _rewards_of(first: Episode) -> dict[Mode, float]:
    correction = digest(first.correction) if first.correction else None
    return _rewards(first.reads[0], first.reward, correction)


def _rewards(read: Read, reward: float | None, correction: str | None) -> dict[Mode, float]:
    """What a task's first attempt tells about the modes. `correction` is a digest."""
    rewards = dict[Mode, float]()
    if reward is None or read.mode.endswith((_NEARBY, _GIVEN, _MATCH)):
        return rewards
    if read.guess and correction:
        rewards["nearest"] = float(read.guess == correction)
    mode = _mode_of(read.mode)
    # The `lessons` mode counts only when a lesson was shown. Otherwise it would be abandoned early,
    # while there are few lessons and half of those are withheld.
    if mode and (mode != "lessons" or (read.draws[0].shown if read.draws else read.shown)):
        rewards[mode] = reward
    return rewards


@lru_cache(maxsize=64)
def _mode_of(logged: str) -> Mode | None:
    """None for a read by another method."""
    name = "none" if logged == HELD_OUT else logged.partition(",")[0]
    return name if name in EXTRA_CALLS else None


def _part(state: Mapping[str, JsonValue], name: str) -> dict[str, Any]:
    return cast(dict[str, Any], state.get(name, {}))
