"""Which answer is offered to the budget, and the draw that decides whether it is audited."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt
from random import Random

from seasoned.stats.cascade.budget import Budget
from seasoned.stats.cascade.trust import Trust

LEAST_CHANCE = 0.02
"""Auditing never thins out further."""

# The acceptable risk starts at the promised rate, and rises by as much for each step of budget.
_STEP, _MOST_RISK = 8, 8.0
_TILT = 3.0

Confidences = Mapping[str, float]
"""By tier, the confidence that it states in its answer."""


@dataclass(frozen=True)
class Decision:
    tier: str | None = None
    """The one that is trusted with the task, if any."""
    chance: float = 1.0
    audited: bool = False

    @property
    def serves(self) -> bool:
        return self.tier is not None and not self.audited


def trusted(budget: Budget, trust: Trust, target: float, stated: Confidences) -> str | None:
    """The least risky tier, if its risk is acceptable.

    An answer that is safer than the promise adds to the budget, and a riskier one draws on it.
    The limit follows what is left, since a low budget makes audits of all the traffic dense.
    """
    rate = 1 - target
    limit = min(rate * min(1 + budget.left(target) / _STEP, _MOST_RISK), max(rate, 0.5))
    risk, tier = min(((trust.risk(*each), each[0]) for each in stated.items()), default=(1.0, None))
    return tier if risk <= limit else None


def decide(
    budget: Budget, trust: Trust, target: float, stated: Confidences, random: Random
) -> Decision:
    """Decide on one task, and count that in the budget and the trust."""
    tier = trusted(budget, trust, target, stated)
    trust.count(tier is not None)
    if tier is None:
        return Decision()
    # Audits go where errors are likely, as in Neyman's allocation. They also teach most there.
    least = max(budget.least_chance(target), LEAST_CHANCE)
    tilt = max(sqrt(_TILT * trust.risk(tier, stated[tier]) / (1 - target)), 1.0)
    chance = 1 / (1 + (1 - least) / (tilt * least))
    audited = random.random() < chance
    budget.spend(chance, audited)
    return Decision(tier, chance, audited)


def settle(
    budget: Budget,
    trust: Trust,
    decision: Decision,
    stated: Confidences,
    agreed: Mapping[str, bool],
) -> None:
    """Count the executor's answer. `agreed` has the tiers that could be compared with it."""
    for tier, outcome in agreed.items():
        trust.check(tier, stated[tier], outcome)
    if decision.tier and decision.tier in agreed:
        budget.settle(decision.chance, agreed[decision.tier])
    elif decision.tier:
        trust.fail(decision.tier, stated[decision.tier])
