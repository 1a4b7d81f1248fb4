"""The error budget, on which the cascade's promise rests. Nothing else has to be right for it.

The promise is about the trusted answers, each of which is either served or audited. With 95%
confidence, whenever one is served, at least the target share of them so far agree.

An answer is audited with a chance p, which is fixed before the draw. For a stake s with
(1 - p) exp(s) < 1, let the charge c solve

    (1 - p) exp(s) + p exp(-c) = 1.

Then M = exp(s * wrong answers served - charges of the audits that disagreed) is a martingale. A
right answer leaves M as it is, and a wrong one multiplies it by exp(s) or by exp(-c), whose mean is
1. That is so whichever answers are wrong. By Ville's inequality, M ever reaches 1 / a with a chance
of at most a. Otherwise, at all times,

    wrong answers served < (log(1 / a) + charges) / s.

There are several stakes, whose values of a add up to ALPHA. A large one gives a useful bound early,
but needs many audits. It is dropped for good once a chance is too small for it.

The chance is 1, so that nothing is served, unless this bound is within what the promise allows. An
audit counts as a disagreement from its draw until it is seen to agree. So one that is under way,
fails or is lost in a crash can only make the budget smaller.
"""

from dataclasses import dataclass, field
from math import exp, expm1, log, log1p

from seasoned.stats.intervals import ALPHA, Interval

# Each stake, with its share of ALPHA.
_STAKES = {1.0: 0.02, 0.3: 0.03, 0.1: 0.07, 0.04: 0.85, 0.013: 0.03}
_LINES = [(stake, log(1 / (ALPHA * share))) for stake, share in _STAKES.items()]
_MOST_AT_RISK = 0.7
"""The share of what is left of the budget that one audit may cost."""
_LARGEST_CHARGE = 3.0
"""Beyond this, a slightly smaller chance costs far more."""
_STAKE_FROM_BELOW = 0.1


@dataclass
class Budget:
    served: int = 0
    audits: int = 0
    agreed: int = 0
    """Of the audits."""
    charges: list[float] = field(default_factory=lambda: [0.0] * len(_LINES))
    """One for each stake that is still in use, which are the smallest."""
    wrong: float = 0.0
    """An unbiased estimate of the wrong answers that were served."""
    credits: float = 0.0
    """The mirror image of the charges, which bounds those answers from below."""

    @property
    def bound(self) -> float:
        """On the wrong answers that were served."""
        return min((start + charged) / stake for stake, start, charged in self._lines())

    def allowed(self, target: float) -> float:
        """How many of the served answers the promise allows to be wrong."""
        return (1 - target) * (self.served + self.audits) - (self.audits - self.agreed)

    def left(self, target: float) -> float:
        """How many more it allows than the bound."""
        return max(self.allowed(target) - self.bound, 0.0)

    def least_chance(self, target: float) -> float:
        """The smallest chance of an audit that the budget can afford."""
        limit, chances = self.allowed(target), [1.0]
        for stake, start, charged in self._lines():
            if (left := stake * limit - start - charged) > 0:
                charge = min(_MOST_AT_RISK * left, _LARGEST_CHARGE)
                chances.append(expm1(stake) / (exp(stake) - exp(-charge)))
        return min(chances)

    def spend(self, chance: float, audited: bool) -> None:
        """Count a draw. `chance` must be at least `least_chance`."""
        kept = [line for line in self._lines() if (1 - chance) * exp(line[0]) < 1]
        self.charges = [charged + audited * _charge(stake, chance) for stake, _, charged in kept]
        self.audits += audited
        self.served += not audited

    def settle(self, chance: float, agreed: bool) -> None:
        """Count the outcome of an audit, at most once."""
        if agreed:
            self.agreed += 1
            self.charges = [charged - _charge(stake, chance) for stake, _, charged in self._lines()]
        else:
            self.wrong += (1 - chance) / chance
            self.credits -= _charge(-_STAKE_FROM_BELOW, chance)

    def agreement(self) -> Interval | None:
        """Among the served answers. Each end holds at every look, with 95% confidence."""
        if not self.served:
            return None
        most = min(self.bound, self.served)
        fewest = min(max((self.credits + log(ALPHA)) / _STAKE_FROM_BELOW, 0), most)
        estimate, low, high = (
            1 - wrong / self.served for wrong in (min(max(self.wrong, fewest), most), most, fewest)
        )
        return Interval(estimate=estimate, low=low, high=high)

    def _lines(self) -> list[tuple[float, float, float]]:
        """For each stake in use: the stake, its log(1 / a), and its charges."""
        lines = _LINES[-len(self.charges) :]
        return [(*line, charged) for line, charged in zip(lines, self.charges, strict=True)]


def _charge(stake: float, chance: float) -> float:
    return -log1p(-(1 - chance) / chance * expm1(stake))
