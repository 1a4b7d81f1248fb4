"""What gave a run's answers, and how well each did."""

from collections import Counter
from collections.abc import Iterable

from seasoned.core.records import Record, Result
from seasoned.report.results import is_scored

EXECUTOR, COPIED = "executor", "copied case"


class Source(Record):
    name: str
    """The executor, a learner, a tier of the cascade, or a copied case."""
    shown_memory: bool
    """For the executor, which is counted apart when it was shown cases, lessons or guidance."""
    tasks: int
    mean_reward: float | None


def source_of(result: Result) -> str:
    return result.answered_by or (COPIED if result.stop == "reused" else EXECUTOR)


class Sources:
    """Adds results up by what gave their answers."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self._tasks, self._scored = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
        self._rewards: dict[tuple[str, bool], float] = {}
        self.without_a_call = 0
        """Tasks that were answered from memory, with no call to any model."""
        self.add(results)

    def add(self, results: Iterable[Result]) -> None:
        for result in (each for each in results if each.stop):
            key = (name := source_of(result)), name == EXECUTOR and bool(result.shown)
            self._tasks[key] += 1
            if is_scored(result):
                self._scored[key] += 1
                self._rewards[key] = self._rewards.get(key, 0.0) + (result.reward or 0.0)
            if result.stop == "reused":
                self.without_a_call += not any(usage.calls for usage in result.usage.values())

    def answered_by(self) -> dict[str, int]:
        names = Counter[str]()
        for (name, _), tasks in self._tasks.items():
            names[name] += tasks
        return dict(names.most_common())

    def listed(self) -> list[Source]:
        """The commonest first."""
        means = {key: total / self._scored[key] for key, total in self._rewards.items()}
        return [
            Source(name=name, shown_memory=shown, tasks=tasks, mean_reward=means.get((name, shown)))
            for (name, shown), tasks in self._tasks.most_common()
        ]
