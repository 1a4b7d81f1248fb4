"""The report's list of tasks with their episodes, cut to a bounded size."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from seasoned.core.documents import Manifest
from seasoned.core.records import Case, Episode, Lesson, Read, Result, Shown, digest
from seasoned.experience.search import Experience
from seasoned.report.failures import FailureGroup
from seasoned.report.markup import render
from seasoned.report.results import RunResults
from seasoned.runner.results import with_episodes
from seasoned.storage.ledger.base import Ledger
from seasoned.storage.prompts import read_prompts

Stored = Mapping[str, Case | Lesson | Episode]


@dataclass(frozen=True)
class Limits:
    tasks: int = 1_000
    """Of the stream, and of the held-out tasks."""
    characters: int = 6_000_000
    """Of markup, for the stream and for each held-out arm."""
    errors: int = 50
    """Tasks in `error` that go in ahead of the sample."""
    kinds: int = 8
    examples: int = 25
    """Kinds of failure, and the latest tasks of each that go in ahead of the sample."""
    task_text: int = 100_000
    """Characters of a task's input or expected answer, all of which can be searched."""
    episodes: int = 6
    """Per task. Here and below, the first and the last are kept."""
    messages: int = 40
    reads: int = 8
    entries: int = 16
    """Per read, of items and of notes, and per message, of tool calls."""
    text: int = 6_000
    """Characters of one message or note."""
    item_text: int = 1_000
    prompt_text: int = 30_000
    fields: int = 250
    """Rows of the table of fields."""


@dataclass
class TaskGroup:
    """The stream, or the held-out tasks."""

    key: str
    label: str
    arms: Mapping[str, tuple[str, Mapping[str, Result]]]
    """By label, the queue and its results. The first arm stands for the task."""
    kinds: Sequence[Sequence[str]]
    """For each kind of failure, its tasks."""
    cards: list[Markup] = field(default_factory=list)

    @property
    def results(self) -> Mapping[str, Result]:
        return next(iter(self.arms.values()))[1]

    @property
    def left_out(self) -> int:
        return len(self.results) - len(self.cards)


@dataclass(frozen=True)
class TaskList:
    groups: list[TaskGroup]
    prompts: dict[str, str]
    """The system prompts by name. The page holds each once."""


async def list_tasks(
    ledger: Ledger,
    experience: Experience,
    run: Manifest,
    results: RunResults,
    failures: Sequence[FailureGroup],
    limits: Limits,
) -> TaskList:
    """A card for each task, in order. Past the limits, for a sample of them."""
    stream = {"": (experience.namespace, results.stream)}
    groups = [TaskGroup("stream", "Stream", stream, [each.stream for each in failures])]
    if evaluation := run.evaluation:
        arms = {
            "With memory": (evaluation.memory_lane, results.with_memory),
            "No memory": (evaluation.baseline_lane, results.baseline),
        }
        shown = arms if run.used_memory else {"": arms["With memory"]}
        # First, since they show what the memory does now.
        groups.insert(0, TaskGroup("held-out", "Held out", shown, [f.held_out for f in failures]))
    writer = _CardWriter(ledger, experience, limits)
    for group in groups:
        group.cards = await writer.cards(group)
    return TaskList(groups, writer.prompts)


class _CardWriter:
    def __init__(self, ledger: Ledger, experience: Experience, limits: Limits) -> None:
        self._ledger, self._experience, self._limits = ledger, experience, limits
        self.prompts: dict[str, str] = {}

    async def cards(self, group: TaskGroup) -> list[Markup]:
        chosen = _sample(group, self._limits)
        wanted = set(chosen)
        kinds = [wanted.intersection(ids) for ids in group.kinds]
        attempts = {
            label: await self._attempts(queue, [results[id] for id in chosen if id in results])
            for label, (queue, results) in group.arms.items()
        }
        numbers = {id: number for number, id in enumerate(group.results, 1) if id in wanted}
        cards, room = {}, self._limits.characters * len(group.arms)
        for id in chosen:
            arms = {label: each[id] for label, (_, each) in group.arms.items() if id in each}
            if any(id not in attempts[label] for label in arms):
                continue
            card = render(
                "task.html",
                group=group,
                number=numbers[id],
                arms=[(label, result, attempts[label][id]) for label, result in arms.items()],
                kinds=[number for number, ids in enumerate(kinds, 1) if id in ids],
                limits=self._limits,
            )
            if len(card) <= room:
                cards[numbers[id]], room = card, room - len(card)
        return [cards[number] for number in sorted(cards)]

    async def _attempts(self, queue: str, results: Sequence[Result]) -> dict[str, Markup]:
        """By task, its episodes in one arm. When they take too much room, the last tasks go."""
        ranks = {result.id: rank for rank, result in enumerate(results)}
        kept: list[tuple[int, str, Markup]] = []
        size = 0
        async for page in with_episodes(self._ledger, self._experience, queue, results):
            every = [episode for _, episodes in page for episode in episodes]
            names = {episode.system for episode in every} - self.prompts.keys()
            self.prompts |= await read_prompts(self._ledger, queue, names)
            stored = await self._stored({id for episode in every for id in episode.shown})
            for result, episodes in page:
                markup = render(
                    "attempts.html",
                    result=result,
                    episodes=episodes,
                    stored=stored,
                    prompts=self.prompts,
                    as_prompted=as_prompted,
                    limits=self._limits,
                )
                heapq.heappush(kept, (-ranks[result.id], result.id, markup))
                size += len(markup)
                while size > self._limits.characters:
                    size -= len(heapq.heappop(kept)[2])
        return {id: markup for _, id, markup in kept}

    async def _stored(self, ids: set[str]) -> Stored:
        """Guidance is written from episodes, so those are shown too."""
        items = await self._experience.items(list(ids)) if ids else {}
        rest = list(ids - items.keys())
        return {**items, **(await self._experience.episodes(rest) if rest else {})}


def as_prompted(read: Read, stored: Stored, copied: bool) -> tuple[list[Shown], list[Shown]]:
    """What stood in the prompt, in its order, and what a note or a copied answer was made from."""
    shown = {each.id: each for each in sorted(read.shown, key=lambda each: -each.similarity)}
    ids = read.prompted
    if ids is None:  # In format 1. The prompt held the nearest first.
        ids = tuple(id for id in shown if not isinstance(stored.get(id), Episode))
    placed = [] if copied else [shown[id] for id in ids if id in shown]
    lessons = [each for each in placed if isinstance(stored.get(each.id), Lesson)]
    cases = [each for each in reversed(placed) if each not in lessons]
    return [*cases, *lessons], [each for each in shown.values() if each not in placed]


def _sample(group: TaskGroup, limits: Limits) -> list[str]:
    """The highest priority first."""
    errors = [
        id
        for _, results in group.arms.values()
        for id, result in results.items()
        if result.status == "error" and id in group.results
    ]
    examples = [id for ids in group.kinds for id in ids[-limits.examples :]]
    drawn = heapq.nsmallest(limits.tasks, group.results, key=digest)
    return list(dict.fromkeys(errors[: limits.errors] + examples + drawn))[: limits.tasks]
