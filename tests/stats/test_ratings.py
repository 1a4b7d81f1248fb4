"""The rated and judged lifts as sums. Their coverage is in tests/simulations."""

import json
from random import Random

import pytest

from seasoned.core.records import Assignment, Scores, Usage
from seasoned.stats.lift.span import Span

HOLDOUT = 0.1


def count(span, held_out, times=1, sign=1, rating=None, judged=None):
    assignment = Assignment(held_out=held_out, holdout=HOLDOUT, seed=0, forecast=(0.5, 0.5))
    for _ in range(times):
        span.add(assignment, Scores(reward=rating, judged=judged), Usage(), sign)


def test_a_large_lift_shows_with_one_reply_in_twenty_rated():
    span = Span()
    for held_out, good, bad in ((False, 162, 18), (True, 6, 14)):
        count(span, held_out, good, rating=1)
        count(span, held_out, bad, rating=0)
        count(span, held_out, 19 * (good + bad))
    lift = span.lift(HOLDOUT)
    assert (lift.verdict, lift.high) == ("not enough evidence", 1)
    assert lift.leading is lift.rated
    assert (lift.rated.verdict, lift.rated.warning, lift.judged) == ("helped", None, None)
    assert lift.rated.estimate == pytest.approx(0.6)


def test_arms_rated_at_different_rates_get_a_warning_and_no_false_lift():
    span = Span()
    for held_out, rated, unrated in ((False, 100, 1700), (True, 100, 100)):
        count(span, held_out, rated - 10, rating=1)
        count(span, held_out, 10, rating=0)
        count(span, held_out, unrated)
    rated = span.lift(HOLDOUT).rated
    assert (rated.estimate, rated.verdict) == (0, "not enough evidence")
    assert "5.6% with memory, and 50.0% without" in rated.warning


def test_a_judge_alone_makes_no_claim():
    span = Span()
    count(span, False, 900, judged=1)
    count(span, True, 100, judged=0)
    count(span, False, 20, rating=1)
    lift = span.lift(HOLDOUT)
    for figure in (lift.rated, lift.judged):
        assert (figure.estimate, figure.low, figure.high) == (0, -1, 1)
    assert (lift.judged.uncorrected, lift.judged.agreement) == (1, None)


@pytest.mark.parametrize(("good", "kind"), [(50, "bad"), (150, "good"), (100, None)])
def test_the_judge_warns_if_the_rated_tasks_are_not_like_the_others(good, kind):
    span = Span()
    count(span, True)
    for score, rated in ((1, good), (0, 200 - good)):
        count(span, False, rated, rating=score, judged=score)
        count(span, False, 500, judged=score)
    warnings = span.lift(HOLDOUT).warnings
    assert len(warnings) == bool(kind)
    for warning in warnings:
        assert f"rate {kind} replies more often" in warning
        assert f"the rated tasks {good / 200:.1%}, and the others 50.0%" in warning


def test_agreement_is_the_share_and_cohens_kappa():
    span = Span()
    for rating, judged, times in ((1, 1, 20), (1, 0, 5), (0, 1, 10)):
        count(span, False, times, rating=rating, judged=judged)
    count(span, True, 15, rating=0, judged=0)
    assert dict(span.lift(HOLDOUT).judged.agreement) == pytest.approx(
        {"pairs": 50, "share": 0.7, "kappa": 0.4, "bias_with_memory": 5 / 35, "bias_held_out": 0}
    )


def test_neither_the_order_of_scores_nor_their_revisions_leave_a_trace():
    random, direct, revised = Random(0), Span(), Span()

    def scores():
        return {name: random.choice([None, random.random()]) for name in ("rating", "judged")}

    tasks = [(random.random() < 0.3, scores(), scores()) for _ in range(400)]
    for held_out, first, last in tasks:
        count(direct, held_out, **last)
        count(revised, held_out, **first)
    for held_out, first, last in random.sample(tasks, len(tasks)):
        count(revised, held_out, sign=-1, **first)
        count(revised, held_out, **last)
    for name in ("rated", "judged"):
        ends = [getattr(span.lift(HOLDOUT), name) for span in (direct, revised)]
        assert (ends[0].low, ends[0].high) == pytest.approx((ends[1].low, ends[1].high))


def test_a_log_that_predates_ratings_counts_its_rewards_as_ratings():
    span = Span()
    for held_out, rating, times in ((False, 1, 80), (False, 0, 20), (True, 1, 9), (True, 0, 30)):
        count(span, held_out, times, rating=rating)
    stored = span.model_dump()
    for arm in ("with_memory", "held_out"):
        del stored[arm]["ratings"]
    loaded = Span.model_validate_json(json.dumps(stored))
    for each in (span, loaded):
        count(each, True, sign=-1, rating=1)
        count(each, True, rating=0)
    assert loaded.lift(HOLDOUT) == span.lift(HOLDOUT)
    assert Span.model_validate_json(loaded.model_dump_json()).lift(HOLDOUT) == span.lift(HOLDOUT)
