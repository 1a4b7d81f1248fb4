"""What a finished round leaves in the ledger.

Memory moves on and an evaluation's lane is dropped, so a round can never be measured again. Its
record is written before the next round starts, and the report reads nothing else.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from seasoned.experience import Experience
from seasoned.ledger.base import Ledger
from seasoned.models.metering import Tally
from seasoned.records import Committed, Episode, Record, Result, Status

WARMUP = 0
"""The number of the round that comes before the stream."""

_PAGE = 64


class Mark(Record):
    """How one task went. First and final success are its first rollout's."""

    status: Status
    first: bool = False
    rollouts: tuple[bool, ...] = ()
    """Whether each rollout's last attempt succeeded."""
    empty: bool = False


Marks = dict[str, Mark]


class Round(Record):
    stream: Marks
    """The round's own tasks, and earlier ones that had ended in `error`."""
    held_out: Marks = {}
    lane: str | None = None
    """Of the evaluation."""
    evaluations: dict[str, Tally] = {}
    """What every evaluation so far has used, by lane."""
    charged: Tally = {}
    """All that the namespace has used so far."""


class History(Record):
    """One run's finished rounds, by number."""

    rounds: dict[int, Round]

    @classmethod
    async def read(cls, ledger: Ledger, namespace: str, last: int) -> Self:
        numbers = {_document(number): number for number in range(last + 1)}
        found = await ledger.documents(namespace, list(numbers))
        return cls(
            rounds={
                number: Round.model_validate_json(found[name])
                for name, number in numbers.items()
                if name in found
            }
        )

    @property
    def stream(self) -> Marks:
        rounds = (each for number, each in self.rounds.items() if number != WARMUP)
        return {id: mark for each in rounds for id, mark in each.stream.items()}


async def write_round(ledger: Ledger, namespace: str, number: int, round: Round) -> None:
    await ledger.put_document(namespace, _document(number), round.model_dump_json())


def errors(marks: Mapping[str, Mark]) -> int:
    return sum(mark.status == "error" for mark in marks.values())


async def stream_marks(
    experience: Experience, results: Sequence[Result], threshold: float, rollouts: int
) -> Marks:
    endings: dict[str, tuple[bool, ...]] = {}
    for start in range(0, len(results) if rollouts > 1 else 0, _PAGE):
        ids = [id for result in results[start : start + _PAGE] for id in result.episodes]
        endings |= _endings((await experience.episodes(ids)).values())
    return _marks(results, threshold, endings if rollouts > 1 else None)


async def held_out_marks(
    ledger: Ledger, lane: str, results: Sequence[Result], threshold: float, rollouts: int
) -> Marks:
    endings: dict[str, tuple[bool, ...]] = {}
    position = 0
    while rollouts > 1 and (events := await ledger.events(lane, position, _PAGE)):
        for _, event in events:
            endings |= _endings(event.episodes) if isinstance(event, Committed) else {}
        position = events[-1][0]
    return _marks(results, threshold, endings if rollouts > 1 else None)


def _endings(episodes: Iterable[Episode]) -> dict[str, tuple[bool, ...]]:
    last: defaultdict[str, dict[int, bool]] = defaultdict(dict)
    for episode in sorted(episodes, key=lambda episode: (episode.rollout, episode.attempt)):
        last[episode.task_id][episode.rollout] = episode.succeeded
    return {id: tuple(rollouts.values()) for id, rollouts in last.items()}


def _marks(
    results: Sequence[Result], threshold: float, endings: Mapping[str, tuple[bool, ...]] | None
) -> Marks:
    """A lone rollout needs no episodes, since its ending is the task's."""
    return {
        result.id: Mark(
            status=result.status,
            first=(result.first_reward or 0) >= threshold,
            rollouts=(result.status == "succeeded",)
            if endings is None
            else endings.get(result.id, ()),
            empty=result.stop == "empty",
        )
        for result in results
    }


def _document(number: int) -> str:
    return f"compare-round-{number}"
