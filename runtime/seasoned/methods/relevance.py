"""Which cases a task must be shown, and which it must not, whatever their learned values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from seasoned.core.protocols import Offer
from seasoned.core.records import Case
from seasoned.experience.matching import about_other_codes, has_other_code
from seasoned.experience.parts import is_long
from seasoned.experience.search import Near, Neighbourhood

# Cosines, on a scale where unrelated texts score about 0.
_UNRELATED = 0.25
_UNRELATED_PART = 0.35  # The nearest of many sentences is nearer by chance.
_TRANSLATED = 0.45
_AS_NEAR = 0.02

_MOST_MATCHES = 2
_FEWEST_TRIALS = 3

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d{_UNSPACED}]+")
"""In scripts that have no spaces, each character counts as a word."""


def relevant(text: str, cases: Sequence[Near[Case]]) -> list[Near[Case]]:
    """The cases, less the unrelated ones and those that answer for another code."""
    foreign = about_other_codes(text, [near.record for near in cases])
    return [near for near in cases if _related(text, near) and near.id not in foreign]


def trusted_matches(text: str, found: Neighbourhood) -> list[Near[Case]]:
    """The surest matches, less those that have mostly failed tasks as near as they are.

    A task in another language than its candidates is far from them all, so the nearest count too.
    """

    def refuted(case: Near[Case]) -> bool:
        rewards = [
            near.record.reward or 0.0
            for near in found.outcomes
            if case.id in near.record.shown and near.similarity >= case.by_request - _AS_NEAR
        ]
        return len(rewards) >= _FEWEST_TRIALS and fmean(rewards) < 0.5

    matches = [near for near in found.cases if near.match and not refuted(near)]
    surest = sorted(matches, key=lambda near: -near.match)[:_MOST_MATCHES]
    if not _in_other_words(text, found.cases):
        return surest
    nearest = sorted(found.cases, key=lambda near: -near.similarity)
    return surest + [near for near in nearest if near not in surest and not refuted(near)]


def copyable(text: str, cases: Sequence[Near[Case]]) -> Sequence[Near[Case]]:
    """The cases, less those whose answer has only been seen with another code."""
    seen = Counter(near.record.answer for near in cases)
    return [
        near
        for near in cases
        if seen[near.record.answer] > 1 or not has_other_code(text, near.record)
    ]


def fitting_offers(
    text: str, cases: Sequence[Near[Case]], offers: Sequence[Offer]
) -> tuple[Offer, ...]:
    """Where the answer depends on the code, a learner may only agree with that code's own case."""
    if offers and about_other_codes(text, [near.record for near in cases]):
        own = {near.record.answer for near in cases if near.match}
        return tuple(replace(offer, examples=()) for offer in offers if offer.answer in own)
    return tuple(
        replace(offer, examples=[near for near in offer.examples if _related(text, near)])
        for offer in offers
    )


def _in_other_words(text: str, cases: Sequence[Near[Case]]) -> bool:
    """Whether a case is near, though they all lack most of the task's words."""
    if all(near.similarity < _TRANSLATED for near in cases):  # An unrelated task lacks them too.
        return False
    if is_long(text) or any(is_long(near.record.input) for near in cases):
        return False
    lacking = ours = _WORD.findall(text.casefold())
    for near in cases:  # The nearest one or two usually settle it.
        theirs = set(_WORD.findall(near.record.input.casefold()))
        lacking = [word for word in lacking if word not in theirs]
        if 3 * len(lacking) <= 2 * len(ours):
            return False
    return True


def _related(text: str, near: Near[Case]) -> bool:
    by_parts = is_long(text) or is_long(near.record.input)
    return near.similarity >= (_UNRELATED_PART if by_parts else _UNRELATED) or near.match > 0
