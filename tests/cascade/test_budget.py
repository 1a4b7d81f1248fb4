"""The budget's arithmetic, and its books in the ledger."""

import asyncio
from copy import deepcopy
from math import exp
from random import Random

import pytest

from seasoned.core.configuration import load_settings
from seasoned.core.documents import Promise
from seasoned.core.errors import InputError
from seasoned.core.records import Assignment, Scores, Usage
from seasoned.core.settings import Settings
from seasoned.experience.cascade.books import Books, Totals
from seasoned.experience.cascade.figures import cascade_figures
from seasoned.stats.cascade import policy
from seasoned.stats.cascade.budget import Budget
from seasoned.stats.cascade.trust import Trust
from seasoned.stats.lift.span import Span
from seasoned.storage.ledger.connect import open_ledger
from tests.support.redis import redis_url, shared_redis  # noqa: F401

SURE = {"head": 0.99}


def earned(tasks=1500):
    budget, trust, random = Budget(), Trust(), Random(0)
    for _ in range(tasks):
        if not (decision := policy.decide(budget, trust, 0.95, SURE, random)).serves:
            policy.settle(budget, trust, decision, SURE, {"head": True})
    return budget, trust, random


@pytest.mark.parametrize("chance", [0.05, 0.3, 0.9, 1.0])
def test_a_wrong_answer_leaves_each_martingale_as_it_is_on_average(chance):
    budget = Budget()
    budget.spend(chance, audited=True)
    stakes = [1.0, 0.3, 0.1, 0.04, 0.013][-len(budget.charges) :]
    for stake, charge in zip(stakes, budget.charges, strict=True):
        assert (1 - chance) * exp(stake) + chance * exp(-charge) == pytest.approx(1)


def test_nothing_is_served_before_audits_have_built_a_budget_and_audits_never_stop():
    assert earned(150)[0].served == 0
    budget, trust, random = earned(12_000)
    assert 0.02 <= policy.decide(budget, trust, 0.95, SURE, random).chance < 0.025
    assert 0.95 < budget.agreement().low < budget.agreement().high == 1


def test_an_audit_counts_as_a_disagreement_until_it_is_seen_to_agree():
    budget, _, _ = earned()
    before, chance = deepcopy(budget), budget.least_chance(0.95)
    budget.spend(chance, audited=True)
    assert budget.bound > before.bound + 1
    assert budget.least_chance(0.95) > chance
    budget.settle(chance, agreed=True)
    assert budget.bound == pytest.approx(before.bound)


def test_audits_that_are_lost_stop_the_serving_before_the_bound_is_passed():
    budget, trust, random = earned()
    for _ in range(2000):
        if serving := policy.decide(budget, trust, 0.95, SURE, random).serves:
            assert budget.bound <= budget.allowed(0.95)
    assert not serving
    assert budget.least_chance(0.95) == 1


def test_failing_audits_make_it_back_off_and_it_comes_back():
    budget, trust, random = earned(4000)
    while not trust.cause:
        if (decision := policy.decide(budget, trust, 0.95, SURE, random)).audited:
            policy.settle(budget, trust, decision, SURE, {})
    assert trust.cause == "failed audits"
    served = budget.served
    for _ in range(1000):
        if not (decision := policy.decide(budget, trust, 0.95, SURE, random)).serves:
            policy.settle(budget, trust, decision, SURE, {"head": True})
    assert trust.cause is None
    assert budget.served > served + 500


def test_unfamiliar_traffic_raises_an_alert_and_stray_prompts_cost_no_trust():
    budget, trust, random = earned()
    for number in range(60):
        policy.decide(budget, trust, 0.95, {f"stray{number}": 0.99}, random)
        trust.check(f"stray{number}", 0.99, True)
    assert trust.cause == "unfamiliar"
    assert len(trust.tiers) <= 12
    assert policy.trusted(budget, trust, 0.95, SURE) == "head"


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_replicas_share_one_budget_and_a_restart_keeps_what_was_charged(
    kind, tmp_path, request
):
    url = request.getfixturevalue("redis_url") if kind == "redis" else None
    ledgers = [open_ledger(Settings(home=tmp_path, redis_url=url)) for _ in range(4)]
    promise, random, decisions = Promise(target=0.8), Random(0), []

    async def work(books):
        for _ in range(12):
            decision = await books.change(
                "", lambda t, trust: policy.decide(t.budget, trust, 0.8, SURE, random)
            )
            decisions.append(decision)
            if not decision.serves:
                await books.change(
                    "",
                    lambda t, trust, d=decision: policy.settle(
                        t.budget, trust, d, SURE, {"head": True}
                    ),
                )

    *replicas, restarted = (Books(each, "default", promise) for each in ledgers)
    await asyncio.gather(*(work(books) for books in replicas for _ in range(6)))
    await replicas[0].change("", lambda totals, _: totals.budget.spend(0.5, audited=True))
    budget = (await restarted.read())[0].budget
    assert budget.served == sum(each.serves for each in decisions) > 0
    assert budget.agreed == sum(each.audited for each in decisions)
    assert (await cascade_figures(ledgers[-1], "default", promise, {})).unsettled == 1
    for ledger in ledgers:
        await ledger.close()


def test_the_lift_gives_its_cost_in_money():
    span = Span()
    for number in range(40):
        held_out = number % 2 == 0
        usage = Usage(calls=1, prompt_tokens=100 if held_out else 600, completion_tokens=number)
        arm = Assignment(held_out=held_out, holdout=0.5, seed=0, forecast=(0.5, 0.5))
        span.add(arm, Scores(reward=1), usage)
    assert span.lift(0.5).money is None
    assert span.lift(0.5, (2, 10)).money.estimate == pytest.approx((500 * 2 + 1 * 10) / 1e6)
    lift = span.lift(0.5, (3, 3))
    assert lift.money.low == pytest.approx(3e-6 * lift.tokens.low)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        *(({"cascade": share}, "above 0 and below 1") for share in (0, 1, 95, "nan")),
        ({"cascade": 0.9, "student": {"base_url": "http://x/v1"}}, "name one in student.model"),
        ({"student": {"model": "small"}}, "--cascade 0.95"),
        ({"shadow": True}, "--cascade 0.95"),
        ({"cascade": 0.9, "learners": "none"}, "give it learners"),
        ({"cascade": 0.9, "learners": "adapter"}, "set student.model"),
    ],
)
def test_bad_settings_say_what_to_do(given, advice):
    with pytest.raises(InputError, match=advice):
        load_settings(defaults=given, environ={})


def test_the_recent_share_follows_the_latest_tasks():
    totals = Totals()
    for tier in ["executor", "head"] * 20:
        totals.count(tier)
    assert totals.recent_share == pytest.approx(0.5)
    for tier in ["executor"] * 2000 + ["head"] * 600:
        totals.count(tier)
    assert totals.recent_share > 0.9
