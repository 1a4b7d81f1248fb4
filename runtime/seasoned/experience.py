"""One namespace's episodes, cases and lessons, as typed records over the store."""

from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Generic, Literal, Self, TypeVar

from pydantic import TypeAdapter

from seasoned.errors import InputError
from seasoned.models.base import Embedder
from seasoned.records import FORMAT_VERSION, Case, Episode, Item, Lesson, Outcome, Shown, digest
from seasoned.store.base import Entry, Hit, Query, Stamp, Store, Vector

Kind = Literal["episode", "case", "lesson"]
Scope = Literal["task", "step"]
RecordT = TypeVar("RecordT", covariant=True)

_ITEM: TypeAdapter[Case | Lesson] = TypeAdapter(Item)
_CACHED_VECTORS = 2048
_PAGE = 128


@dataclass(frozen=True)
class Near(Generic[RecordT]):
    """A search result."""

    id: str
    record: RecordT
    similarity: float
    born: int
    """The journal position at which it appeared, which tells its age."""

    def shown(self, probability: float = 1.0) -> Shown:
        return Shown(id=self.id, similarity=self.similarity, probability=probability)


@dataclass(frozen=True)
class Neighbourhood:
    cases: list[Near[Case]]
    lessons: list[Near[Lesson]]
    outcomes: list[Near[Outcome]]


@dataclass(frozen=True)
class Turnover:
    """What some changes did to the retrievable memory, by kind of item."""

    touched: bool = False
    admitted: Counter[str] = field(default_factory=Counter)
    pruned: Counter[str] = field(default_factory=Counter)


class Experience:
    """Searches see only active items from the environment `env`. Look-ups by id see everything."""

    def __init__(self, store: Store, embedder: Embedder, namespace: str, env: str) -> None:
        self.store = store
        self.embedder = embedder
        self.namespace = namespace
        self.env = env
        self._vectors: OrderedDict[str, Vector] = OrderedDict()

    def within(self, env: str) -> Self:
        """The same namespace, as another environment sees it."""
        other = copy(self)
        other.env = env
        return other

    async def open(self) -> None:
        """Create the namespace, or check that this release and this embedder can read it."""
        ours = await stamp_of(self.embedder)
        stored = await self.store.create(self.namespace, ours)
        check_format(stored, self.namespace)
        if stored != ours:
            raise InputError(
                f"Namespace {self.namespace!r} was indexed with {stored.embedder} "
                f"({stored.dimensions} dimensions), not {ours.embedder} ({ours.dimensions}): "
                f"go back to it, or run `seasoned memory reindex --namespace {self.namespace} "
                f"--embed-model {ours.embedder}` with this run's --home and URLs."
            )

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        """Recent texts are cached, since a task is embedded to read and again to write."""
        keys = [digest(text) for text in texts]
        known = {key: self._vectors[key] for key in keys if key in self._vectors}
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in known}
        if missing:
            fresh = await self.embedder.embed(list(missing.values()))
            known.update(zip(missing, fresh, strict=True))
        self._vectors.update(known)
        while len(self._vectors) > _CACHED_VECTORS:
            self._vectors.popitem(last=False)
        return [known[key] for key in keys]

    async def near(
        self,
        text: str,
        *,
        cases: int = 0,
        lessons: int = 0,
        outcomes: int = 0,
        scope: Scope = "task",
        succeeded: bool | None = None,
        recent_after: int = 0,
    ) -> Neighbourhood:
        """The nearest records of each kind, nearest first, in one trip to the store.

        `succeeded` narrows the outcomes. With `recent_after`, the nearest outcomes born after that
        position are added, so that a crowd of old ones cannot hide what has changed.
        """
        [vector] = await self.embed([text])
        env = f"env:{self.env}"
        logged: tuple[str, ...] = ("outcome", env, f"scope:{scope}")
        if succeeded is not None:
            logged += ("succeeded" if succeeded else "failed",)
        wanted = [
            Query(vector, ("case", "active", env, f"scope:{scope}"), cases),
            Query(vector, ("lesson", "active", env), lessons),
            Query(vector, logged, outcomes),
            Query(vector, logged, outcomes if recent_after > 0 else 0, recent_after),
        ]
        found = iter(await self.store.search(self.namespace, [q for q in wanted if q.limit]))
        case_hits, lesson_hits, old, recent = (next(found) if q.limit else [] for q in wanted)
        outcome_hits = {hit.entry.id: hit for hit in old + recent}.values()
        return Neighbourhood(
            _parse(case_hits, Case), _parse(lesson_hits, Lesson), _parse(outcome_hits, Outcome)
        )

    async def episodes(self, ids: Sequence[str]) -> dict[str, Episode]:
        entries = await self.store.get(self.namespace, ids, whole=True)
        return {
            id: Episode.model_validate_json(entry.detail)
            for id, entry in entries.items()
            if "episode" in entry.labels
        }

    async def items(self, ids: Sequence[str]) -> dict[str, Case | Lesson]:
        entries = await self.store.get(self.namespace, ids)
        return {
            id: _ITEM.validate_json(entry.summary)
            for id, entry in entries.items()
            if "outcome" not in entry.labels
        }

    async def newest(self, kind: Kind, limit: int) -> list[Episode | Case | Lesson]:
        entries = await self.store.by_age(self.namespace, _current(kind), limit, newest=True)
        if kind != "episode":
            return [_ITEM.validate_json(entry.summary) for entry in entries]
        episodes = await self.episodes([entry.id for entry in entries])
        return [episodes[entry.id] for entry in entries if entry.id in episodes]

    async def count(self, kind: Kind) -> int:
        return await count_stored(self.store, self.namespace, kind)

    async def entries(self, labels: Sequence[str], whole: bool) -> AsyncIterator[list[Entry]]:
        """Every entry that has these labels, a page at a time."""
        start = None
        while True:
            page = await self.store.scan(self.namespace, labels, _PAGE, start, whole)
            yield page.entries
            if (start := page.next) is None:
                return

    async def insert(self, episodes: Sequence[tuple[int, Episode]]) -> None:
        """Log episodes under their journal positions. One that is there already stays as it is."""
        reads = [
            (position, episode, index)
            for position, episode in episodes
            for index in range(len(episode.reads))
        ]
        vectors = await self.embed([episode.reads[index].state for _, episode, index in reads])
        entries = [_log_entry(*read, vector) for read, vector in zip(reads, vectors, strict=True)]
        if entries:
            await self.store.insert(self.namespace, entries)

    async def answers(self, cases: Sequence[Case]) -> dict[str, dict[str, Case]]:
        """By `question_label` and then by id, the active cases for the questions of these."""
        questions = {question_label(case): case.input for case in cases}
        vectors = await self.embed(list(questions.values()))
        queries = [
            Query(vector, (label, "active"), _PAGE)
            for label, vector in zip(questions, vectors, strict=True)
        ]
        found = await self.store.search(self.namespace, queries) if queries else []
        return {
            label: {near.id: near.record for near in _parse(hits, Case)}
            for label, hits in zip(questions, found, strict=True)
        }

    async def apply(self, changes: Sequence[tuple[int, Case | Lesson]]) -> Turnover:
        """Write items, each as of a journal position. Only the consolidator may."""
        if not changes:
            return Turnover()
        stored = await self.store.get(self.namespace, [item.id for _, item in changes])
        vectors = await self.embed([index_text(item) for _, item in changes])
        entries = [
            Entry(
                id=item.id,
                labels=_item_labels(item),
                born=stored[item.id].born if item.id in stored else position,
                position=position,
                summary=item.model_dump_json(),
                vector=vector,
            )
            for (position, item), vector in zip(changes, vectors, strict=True)
        ]
        await self.store.apply(self.namespace, entries)
        turnover = Turnover(touched=True)
        for position, item in changes:
            before = stored.get(item.id)
            was_active = before is not None and "active" in before.labels
            if (not before or before.position < position) and was_active != (
                item.state == "active"
            ):
                (turnover.pruned if was_active else turnover.admitted)[item.kind] += 1
        return turnover


async def count_stored(store: Store, namespace: str, kind: Kind) -> int:
    return await store.count(namespace, _current(kind))


async def stamp_of(embedder: Embedder) -> Stamp:
    return Stamp(embedder=embedder.name, dimensions=(await embedder.embed(["probe"])).shape[1])


def check_format(stamp: Stamp, namespace: str) -> None:
    if stamp.format != FORMAT_VERSION:
        raise InputError(
            f"Namespace {namespace!r} is stored in format {stamp.format}, and this release reads "
            f"format {FORMAT_VERSION}: upgrade Seasoned."
        )


def index_text(item: Case | Lesson) -> str:
    """The text whose embedding finds the item. An evicted item has only its id left."""
    return (item.input if isinstance(item, Case) else item.key) or item.id


def indexed_text(entry: Entry) -> str:
    """The same, for an entry of any kind that was read whole."""
    if "episode" in entry.labels:
        return Episode.model_validate_json(entry.detail).reads[0].state
    if "outcome" in entry.labels:
        return entry.detail
    return index_text(_ITEM.validate_json(entry.summary))


def question_label(case: Case) -> str:
    """Shared by the cases that answer the very same question."""
    return f"question:{digest(case.env, case.scope, case.input, case.prompt, dict(case.metadata))}"


def _current(kind: Kind) -> tuple[str, ...]:
    return (kind,) if kind == "episode" else (kind, "active")


def _parse(hits: Iterable[Hit], shape: type[RecordT]) -> list[Near[RecordT]]:
    parse = shape.model_validate_json  # type: ignore[attr-defined]
    return [
        Near(hit.entry.id, parse(hit.entry.summary), hit.similarity, hit.entry.born)
        for hit in sorted(hits, key=lambda hit: (-hit.similarity, -hit.entry.born))
    ]


def _item_labels(item: Case | Lesson) -> tuple[str, ...]:
    labels = [item.kind, item.state, f"env:{item.env}", *(f"parent:{id}" for id in item.parents)]
    if item.state != "active":
        labels.append("inactive")
    if isinstance(item, Case):
        labels += [f"scope:{item.scope}", question_label(item)]
    return tuple(labels)


def _log_entry(position: int, episode: Episode, index: int, vector: Vector) -> Entry:
    """An episode's first read is stored with the episode, and each later one beside it."""
    read, first, last = episode.reads[index], index == 0, index == len(episode.reads) - 1
    outcome = Outcome(
        episode_id=episode.id,
        shown=tuple(item.id for item in read.shown),
        mode=read.mode,
        calls=read.calls,
        reward=episode.reward,
        next_value=None if last else episode.reads[index + 1].value,
    )
    labels = ["outcome", f"env:{episode.env}"]
    if first:
        labels += ["episode", *(f"shown:{id}" for id in episode.shown)]
    if episode.reward is not None:
        labels += ["scope:task" if first else "scope:step"]
        labels += ["succeeded" if episode.succeeded else "failed"]
    return Entry(
        id=episode.id if first else f"{episode.id}.{index}",
        labels=tuple(labels),
        born=position,
        position=position,
        summary=outcome.model_dump_json(),
        detail=episode.model_dump_json() if first else read.state,
        vector=vector,
    )
