"""What a run's stream adds up to, from one pass over its results."""

from array import array
from collections import Counter
from collections.abc import Iterable

from seasoned.core.batching import batched
from seasoned.core.documents import Manifest
from seasoned.core.records import Result, Status
from seasoned.models.metering import Tally, combine
from seasoned.report.results import is_scored, usage_of
from seasoned.report.sources import Sources
from seasoned.stats.lift.run import RunLift
from seasoned.stats.rewards import has_partial_credit

_PAGE = 256


class StreamTotals:
    def __init__(self, run: Manifest, results: Iterable[Result]) -> None:
        self.statuses = Counter[Status]()
        self.rewards, self.first_rewards = array("d"), array("d")
        self.partial_credit, self.empty_replies = False, 0
        self.usage: Tally = {}
        self.sources = Sources()
        self.lift = RunLift(run.profile.get("model", ""), run.holdout, run.seed)
        for page in batched(results, _PAGE):
            self.statuses.update(each.status for each in page)
            self.rewards.extend(each.reward or 0.0 for each in page if is_scored(each))
            self.first_rewards.extend(r.first_reward for r in page if r.first_reward is not None)
            self.partial_credit |= has_partial_credit(page)
            self.empty_replies += sum(each.stop == "empty" for each in page)
            self.usage = combine(self.usage, usage_of(page))
            self.sources.add(page)
            self.lift.add(page)
