"""The cascade's policy on simulated streams, beside a plain threshold on the stated confidence."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from statistics import fmean, median, quantiles

import pytest

from seasoned.stats.cascade import policy
from seasoned.stats.cascade.budget import Budget
from seasoned.stats.cascade.trust import Trust

TARGET, TASKS, FIRST_LOOK = 0.95, 4000, 100

# The chance of a wrong answer, from the risk that the tier states and the share of the stream gone.
WORLDS = {
    "calibrated": lambda stated, gone: stated,
    "overconfident": lambda stated, gone: min(3 * stated, 1),
    "just below the target": lambda stated, gone: max(stated, 0.06),
    "slow drift": lambda stated, gone: stated + 0.15 * gone * (1 - stated),
    "sudden change": lambda stated, gone: stated + (gone > 0.4) * (1 - stated) / 3,
}


def stream(world, seed, tasks=TASKS):
    """Each task's stated confidence, and whether that answer agrees with the executor."""
    random = Random(f"{world} {seed}")
    for number in range(tasks):
        stated = 0.002 + 0.5 * random.random() ** 8
        yield 1 - stated, random.random() >= WORLDS[world](stated, number / tasks)


@dataclass
class Run:
    served: int = 0
    wrong: int = 0
    broken: bool = False
    """The promise as it is stated, or the lower end of the interval, at any look."""
    last_below: int = 0
    """How many had been served at the last look at which they alone were under the target."""
    alerts: list[int] = field(default_factory=list)
    wrong_at: list[int] = field(default_factory=list)
    """Both hold the numbers of tasks."""

    def serve(self, agreed):
        self.served, self.wrong = self.served + 1, self.wrong + (not agreed)
        if self.wrong > round((1 - TARGET) * self.served, 6):
            self.last_below = self.served


def below(runs, first_look):
    """In how many the served answers alone are under the target, at any look from this one on."""
    return sum(run.last_below >= first_look for run in runs)


def cascade(tasks, seed, delay=0):
    """The executor answers `delay` tasks later, as it does when many are in flight."""
    budget, trust, random, run = Budget(), Trust(), Random(seed), Run()
    in_flight, trusted, all_wrong, alerted = deque(), 0, 0, False
    for number, (confidence, agreed) in enumerate(tasks):
        stated = {"head": confidence}
        decision = policy.decide(budget, trust, TARGET, stated, random)
        if decision.tier:
            trusted, all_wrong = trusted + 1, all_wrong + (not agreed)
        if decision.serves:
            run.serve(agreed)
            run.wrong_at += [] if agreed else [number]
            run.broken |= all_wrong > (1 - TARGET) * trusted or run.wrong > budget.bound
        else:
            in_flight.append((number + delay, decision, stated, {"head": agreed}))
        while in_flight and in_flight[0][0] <= number:
            policy.settle(budget, trust, *in_flight.popleft()[1:])
        if trust.cause and not alerted:
            run.alerts.append(number)
        alerted = bool(trust.cause)
    return run


def plain_threshold(tasks):
    run = Run()
    for confidence, agreed in tasks:
        if confidence >= TARGET:
            run.serve(agreed)
    return run


def test_the_promise_holds_where_a_plain_threshold_breaks_it(sized):
    ours, plain = [], []
    for world in WORLDS:
        seeds = range(sized(2, 100))
        runs = [cascade(stream(world, seed), seed, delay=seed % 2 * 16) for seed in seeds]
        others = [plain_threshold(stream(world, seed)) for seed in seeds]
        print(
            f"{world}: served {fmean(r.served for r in runs) / TASKS:.0%},",
            f"broken {sum(r.broken for r in runs)},",
            f"below {below(runs, 1)}, from the hundredth {below(runs, FIRST_LOOK)},",
            f"alerts in {sum(bool(r.alerts) for r in runs)};",
            f"plain served {fmean(r.served for r in others) / TASKS:.0%},",
            f"below {below(others, 1)}, from the hundredth {below(others, FIRST_LOOK)}",
        )
        ours, plain = ours + runs, plain + others
        if world == "calibrated":
            assert fmean(run.served for run in runs) > 0.4 * TASKS
    assert fmean(run.broken for run in ours) <= 0.05
    assert below(ours, FIRST_LOOK) <= 0.05 * len(ours)
    assert below(plain, FIRST_LOOK) > 0.4 * len(plain)


def test_it_goes_on_serving_a_long_stream_that_has_many_risky_answers():
    random = Random(0)
    risks = [0.002 + 0.75 * random.random() ** 6 for _ in range(60_000)]
    tasks = [(1 - risk, random.random() >= risk) for risk in risks]
    run = cascade(tasks, seed=0)
    assert not run.broken
    assert run.served > 0.65 * len(tasks)


def test_it_backs_off_after_a_third_of_the_answers_change(sized):
    change, delays, wrong, broken = 4000, [], [], []
    for seed in range(sized(3, 100)):
        run = cascade(islice(stream("sudden change", seed, 10_000), change + 1000), seed)
        alert = next(number for number in run.alerts if number > change)
        delays.append(alert - change)
        wrong.append(sum(number > change for number in run.wrong_at))
        broken.append(run.broken)
    for name, values in {"tasks until the alert": delays, "wrong answers served": wrong}.items():
        high = quantiles(values, n=20)[-1]
        print(f"{name}: median {median(values)}, 95th percentile {high:.0f}, most {max(values)}")
    print(f"broken in {sum(broken)} of {len(broken)}")
    assert median(delays) < 100
    assert fmean(broken) <= 0.05


@pytest.mark.parametrize("attack", ["always", "when audits are rarest", "after a clean start"])
def test_the_budget_alone_keeps_the_promise_against_an_adversary(attack, sized):
    """Every answer is trusted. The adversary sees the chance of an audit, but not the draw."""
    broken = []
    for seed in range(sized(20, 500)):
        budget, random, wrong, worst = Budget(), Random(seed), 0, 0.0
        for number in range(1500):
            chance = max(budget.least_chance(TARGET), policy.LEAST_CHANCE)
            disagrees = {
                "always": random.random() < 0.055,
                "when audits are rarest": chance < 0.3,
                "after a clean start": number > 1200,
            }[attack]
            budget.spend(chance, audited := random.random() < chance)
            wrong += disagrees
            if audited:
                budget.settle(chance, not disagrees)
            else:
                worst = max(worst, wrong / (number + 1))
        broken.append(worst > 1 - TARGET)
    print(f"{attack}: broken in {sum(broken)} of {len(broken)}")
    assert fmean(broken) <= 0.05
