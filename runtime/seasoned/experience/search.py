"""One namespace's episodes, cases and lessons, as typed records over the store."""

from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np

from seasoned.core.batching import batched
from seasoned.core.errors import InputError
from seasoned.core.records import (
    COMMENT,
    FORMAT_VERSION,
    Case,
    Episode,
    Lesson,
    Outcome,
    Shown,
    digest,
)
from seasoned.experience import matching, parts, preceding, terms
from seasoned.experience.answers import example_of
from seasoned.experience.entries import (
    DORMANT,
    IMITABLE,
    agent_labels,
    imitable_label,
    index_text,
    item_entry,
    item_of,
    kind_of,
    metadata_labels,
    question_label,
    read_entry,
    scope_label,
    visible_to,
)
from seasoned.experience.segments import joined
from seasoned.models.base import Embedder
from seasoned.storage.vectors.base import (
    Entry,
    Hit,
    Query,
    Stamp,
    Store,
    Vector,
    newest_entries,
    passes,
    scan_pages,
)

Kind = Literal["episode", "case", "lesson"]
Scope = Literal["task", "step"]
RecordT = TypeVar("RecordT", covariant=True)

_CACHED_VECTORS = 2048
_CACHED_RECORDS, _LONGEST_CACHED = 2048, 5000
_CACHED_PARTS = 128
_PAGE = 128
_HITS_PER_PART, _SHORT_CANDIDATES = 2, 32


@dataclass(slots=True)
class Near(Generic[RecordT]):
    """A search result."""

    id: str
    record: RecordT
    similarity: float
    born: int
    """The journal position at which it appeared, which tells its age."""
    match: float = 0.0
    """Above 0 for a case about this very question, code or request. The surest has the most."""
    shift: float = 0.0
    """How much of `similarity` comes from comparing the exchanges that came before."""

    @property
    def by_request(self) -> float:
        return self.similarity - self.shift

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
    replayed: bool = False
    """True if some changes were applied before a crash, so the counts may be too low."""

    @classmethod
    def of(cls, before: Mapping[str, Entry], written: Sequence[Entry]) -> Self:
        replayed = any(e.id in before and before[e.id].position >= e.position for e in written)
        turnover = cls(touched=True, replayed=replayed)
        for entry in written:
            old = before.get(entry.id)
            was_active = old is not None and "active" in old.labels
            applied = old is None or old.position < entry.position
            if applied and was_active != ("active" in entry.labels):
                kind = "case" if "case" in entry.labels else "lesson"
                (turnover.pruned if was_active else turnover.admitted)[kind] += 1
        return turnover


class Experience:
    """Searches see only active items from the environment `env`. Look-ups by id see the others."""

    def __init__(self, store: Store, embedder: Embedder, namespace: str, env: str) -> None:
        self.store = store
        self.embedder = embedder
        self.namespace = namespace
        self.env = env
        self.where: Mapping[str, str] = {}
        self.media: tuple[str, ...] = ()
        self.agent: str | None = None
        self._exchange: preceding.Exchange | None = None
        self._leaning = self._imitating = False
        self.retrieved: dict[str, float] | None = None
        """On a `tracked` copy, the id and similarity of each record whose text it has returned."""
        self._vectors: OrderedDict[str, Vector] = OrderedDict()
        self._parts: OrderedDict[str, str] = OrderedDict()

    def within(self, env: str) -> Self:
        """The same namespace, as another environment sees it."""
        other = copy(self)
        other.env = env
        return other

    def matching(self, where: Mapping[str, str], media: Sequence[str] = ()) -> Self:
        """The same, limited to what has this metadata, and to cases about just these `media`."""
        other = copy(self)
        other.where, other.media = where, tuple(media)
        return other

    def for_agent(self, agent: str | None) -> Self:
        """The same, limited to what is shared or is this agent's. None sees every agent's."""
        other = copy(self)
        other.agent = agent
        return other

    def following(self, exchange: preceding.Exchange | None, leaning: bool) -> Self:
        """The same, for a request that comes after this exchange.

        With `leaning`, a request that finds no near case is searched for together with that.
        """
        other = copy(self)
        other._exchange, other._leaning = exchange, leaning
        return other

    def imitating(self) -> Self:
        """The same, for the cascade's tiers: `recent_cases` also gives the executor's answers."""
        other = copy(self)
        other._imitating = True
        return other

    def tracked(self) -> Self:
        """The same, with an empty `retrieved`."""
        other = copy(self)
        other.retrieved = {}
        return other

    @property
    def _where(self) -> tuple[str, ...]:
        return (*metadata_labels(self.where), *visible_to(self.agent))

    async def _get(self, ids: Sequence[str], whole: bool = False) -> dict[str, Entry]:
        entries = await self.store.get(self.namespace, ids, whole=whole)
        if within := self._where:
            entries = {id: each for id, each in entries.items() if passes(each, within)}
        self._track(entries)
        return entries

    def _track(self, ids: Iterable[str]) -> None:
        if self.retrieved is not None:
            self.retrieved.update({id: 0.0 for id in ids if id not in self.retrieved})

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
        known = {text: vector for text in texts if (vector := self.cached(text)) is not None}
        if missing := [text for text in dict.fromkeys(texts) if text not in known]:
            for text, vector in zip(missing, await self.embedder.embed(missing), strict=True):
                known[text] = vector
                self.cache(text, vector)
        return [known[text] for text in texts]

    def cached(self, text: str) -> Vector | None:
        return self._vectors.get(digest(text))

    def cache(self, text: str, vector: Vector) -> None:
        self._vectors[digest(text)] = vector
        while len(self._vectors) > _CACHED_VECTORS:
            self._vectors.popitem(last=False)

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
        recent_cases: int = 0,
        given_lessons: int = 0,
        comment_lessons: int = 0,
    ) -> Neighbourhood:
        """The nearest records of each kind, nearest first.

        The cases include any `match`, however far. It is one trip to the store, and one more for
        parts or for an earlier exchange. `succeeded` narrows the outcomes. With `recent_after`, the
        nearest outcomes born after that position are added, so that a crowd of old ones cannot hide
        what has changed. So are `recent_cases` cases. `given_lessons` adds the nearest of those
        that a person gave, and `comment_lessons` of those written from comments.
        """
        [vector] = await self.embed([text])
        within = (f"env:{self.env}", *self._where)
        logged: tuple[str, ...] = ("outcome", *within, f"scope:{scope}")
        if succeeded is not None:
            logged += ("succeeded" if succeeded else "failed",)
        solved = ("case", "active", *within, scope_label(scope, self.media))
        asked = text if cases and scope == "task" else ""
        exchange = self._exchange if asked else None
        wanted = [
            Query(vector, ("lesson", "active", *within), lessons),
            Query(vector, solved, max(cases, preceding.CANDIDATES) if exchange else cases),
            Query(vector, solved, recent_cases if recent_after > 0 else 0, recent_after),
            Query(vector, logged, outcomes),
            Query(vector, logged, outcomes if recent_after > 0 else 0, recent_after),
            Query(vector, ("given", "active", *within), given_lessons),
            Query(vector, (COMMENT, "active", *within), comment_lessons),
        ]
        # Shared cases for the same question are just as near, and must not crowd out its own.
        owned = agent_labels(self.agent or "")
        wanted.append(Query(vector, (*solved, *owned), cases if asked and owned else 0))
        pieces = await parts.embed_parts(asked, self.embed)
        for lexical in terms.code_terms(asked), terms.word_terms(asked):
            wanted.append(Query(vector, solved, terms.HITS if lexical else 0, terms=lexical))
        wanted += [Query(piece, solved, _HITS_PER_PART) for piece in pieces]
        found = iter(await self.store.search(self.namespace, [q for q in wanted if q.limit]))
        hits = [next(found) if query.limit else [] for query in wanted]
        advice, nearest, recent, past, latest, given, commented, own, *others = hits
        by_code, by_word, *by_part = others
        closest = sorted((hit for each in by_part for hit in each), key=lambda h: -h.similarity)
        candidates = closest[:_SHORT_CANDIDATES] + by_word + by_code + recent + own + nearest
        solutions = _in_precedence(_parse(candidates, Case), self.agent)
        if asked:
            await self._match(asked, pieces or [vector], solutions)
            if exchange:
                solutions = await self._after(exchange, Query(vector, solved, cases), solutions)
            best = sorted(solutions, key=lambda near: (-near.match, -near.similarity))[:cases]
            kept = {each.id for each in best} | {hit.id for hit in recent}
            solutions = [near for near in solutions if near.id in kept]
            solutions.sort(key=lambda near: (-near.similarity, bool(near.record.agent), -near.born))
        taught = _parse(advice + given + commented, Lesson)
        if self.retrieved is not None:
            self.retrieved.update((near.id, near.similarity) for near in (*taught, *solutions))
        return Neighbourhood(solutions, taught, _parse(past + latest, Outcome))

    async def _match(self, text: str, pieces: Sequence[Vector], cases: list[Near[Case]]) -> None:
        """Set each case's `match`. Where either input is long, set its similarity by parts too."""
        long = [near for near in cases if parts.is_long(text) or parts.is_long(near.record.input)]
        if long:
            stored = await self._packed_parts([near.id for near in long])
            cosines = [
                parts.cosines(pieces, stored[near.id])
                if near.id in stored
                else np.full(len(pieces), near.similarity)
                for near in cases
            ]
            lengthy = [parts.is_long(near.record.input) for near in cases]
            for near, compared in zip(cases, parts.compare(pieces, cosines, lengthy), strict=True):
                if near.id in stored:
                    near.similarity, near.match = compared
        found = [(near.record, near.similarity) for near in cases]
        for near, match in zip(cases, matching.strengths(text, found), strict=True):
            near.match = max(near.match, match)
            if match == matching.SAME_QUESTION:
                near.similarity = 1.0

    async def _after(
        self, exchange: preceding.Exchange, query: Query, cases: list[Near[Case]]
    ) -> list[Near[Case]]:
        """The cases that the query found, as they stand after this exchange."""
        if self._leaning and not any(
            near.match or near.similarity >= preceding.STANDS_ALONE for near in cases
        ):
            both = preceding.summed([query.vector, await exchange.vector(self.embed)])
            [hits] = await self.store.search(self.namespace, [replace(query, vector=both)])
            return _in_precedence(_parse(hits, Case), self.agent)
        if not (ids := [near.id for near in cases if near.record.context]):
            return cases
        entries = await self.store.get(self.namespace, ids, whole=True)
        if not (theirs := preceding.packed_in(entries)):
            return cases
        shifts = preceding.shifts(await exchange.vector(self.embed), theirs)
        excess = max(max(near.similarity + shifts.get(near.id, 0.0) for near in cases) - 1, 0.0)
        for near in cases:
            shift = shifts.get(near.id, 0.0)
            if shift < 0 and near.match == matching.SAME_QUESTION:  # The words may mean another.
                near.match = 0.0
            near.shift = shift - excess
            near.similarity += near.shift
        return cases

    async def _packed_parts(self, ids: Sequence[str]) -> dict[str, str]:
        """A case with no parts gives its one vector. A case's input never changes, so they keep."""
        known = {id: self._parts[id] for id in ids if id in self._parts}
        if missing := [id for id in ids if id not in known]:
            for id, entry in (await self.store.get(self.namespace, missing, whole=True)).items():
                assert entry.vector is not None
                if "active" in entry.labels:
                    known[id] = preceding.parts_in(entry.detail) or parts.pack([entry.vector])
        self._parts.update(known)
        while len(self._parts) > _CACHED_PARTS:
            self._parts.popitem(last=False)
        return known

    async def dormant(self, texts: Sequence[str], limit: int) -> list[Lesson]:
        """For each text, the nearest lessons that await approval, or were set aside as bad."""
        labels = (DORMANT, f"env:{self.env}", *self._where)
        queries = [Query(vector, labels, limit) for vector in await self.embed(texts)]
        found = await self.store.search(self.namespace, queries)
        return [near.record for near in _parse([hit for hits in found for hit in hits], Lesson)]

    async def longest_on_probation(self, limit: int) -> list[Lesson]:
        labels = ("probation", f"env:{self.env}")
        entries = await self.store.by_age(self.namespace, labels, limit, newest=False)
        return [Lesson.model_validate_json(entry.summary) for entry in entries]

    async def episodes(self, ids: Sequence[str]) -> dict[str, Episode]:
        entries = await self._get(ids, whole=True)
        return {
            id: await joined(self.store, self.namespace, Episode.model_validate_json(entry.detail))
            for id, entry in entries.items()
            if "episode" in entry.labels
        }

    async def items(self, ids: Sequence[str]) -> dict[str, Case | Lesson]:
        entries = await self._get(ids)
        return {
            id: item_of(entry)
            for id, entry in entries.items()
            if kind_of(entry) in ("case", "lesson")
        }

    async def newest(
        self, kind: Kind, limit: int, state: str | None = None
    ) -> list[Episode | Case | Lesson]:
        """Without a `state`, any episode, but only active cases and lessons."""
        labels = (*((kind, state) if state else _current(kind)), *self._where)
        entries = await newest_entries(self.store, self.namespace, labels, limit)
        self._track(entry.id for entry in entries)
        if kind != "episode":
            return [item_of(entry) for entry in entries]
        episodes = await self.episodes([entry.id for entry in entries])
        return [episodes[entry.id] for entry in entries if entry.id in episodes]

    async def recent_episodes(self, limit: int, *labels: str) -> AsyncIterator[Episode]:
        """The newest that a search may see, read a page at a time."""
        entries = await self._logged(limit, *labels)
        for start in range(0, len(entries), _PAGE):
            ids = [entry.id for entry in entries[start : start + _PAGE]]
            episodes = await self.episodes(ids)
            for id in filter(episodes.__contains__, ids):
                yield episodes[id]

    async def recent_cases(self, limit: int) -> tuple[list[Case], Vector]:
        """The newest that answer a whole task in one reply, and their embeddings, a row each."""
        newest = await newest_entries(self.store, self.namespace, self._whole, limit)
        if self._imitating:
            newest += await newest_entries(self.store, self.namespace, self._imitable, limit)
            newest = sorted(newest, key=lambda entry: -entry.born)[:limit]
        found = await self._examples([entry.id for entry in newest])
        return [case for case, _ in found], np.array([e.vector for _, e in found], np.float32)

    async def examples_near(self, text: str, limit: int) -> list[Near[Case]]:
        """For the cascade's student: the nearest of the cases and of the executor's answers."""
        [vector] = await self.embed([text])
        queries = [Query(vector, labels, limit) for labels in (self._whole, self._imitable)]
        found = await self.store.search(self.namespace, queries)
        hits = {hit.id: hit for hit in sorted(chain(*found), key=lambda hit: -hit.similarity)}
        return [
            Near(case.id, case, hits[case.id].similarity, entry.born)
            for case, entry in (await self._examples(list(hits)))[:limit]
        ]

    @property
    def _whole(self) -> tuple[str, ...]:
        return "case", "active", f"env:{self.env}", *self._where, scope_label("task", ())

    @property
    def _imitable(self) -> tuple[str, ...]:
        return imitable_label(self.agent or ""), f"env:{self.env}", *metadata_labels(self.where)

    async def _examples(self, ids: Sequence[str]) -> list[tuple[Case, Entry]]:
        """In order. A question keeps the first of the executor's answers, unless it has a case."""
        found: list[tuple[Case, Entry]] = []
        for page in batched(ids, _PAGE):
            entries = await self._get(page, whole=True)
            for entry in (entries[id] for id in page if id in entries):
                if IMITABLE in entry.labels:
                    episode = Episode.model_validate_json(entry.detail)
                    if case := example_of(await joined(self.store, self.namespace, episode)):
                        found.append((case, entry))
                elif {"case", "active"}.issubset(entry.labels):
                    case = Case.model_validate_json(entry.summary)
                    found += [] if case.steps else [(case, entry)]
        first = {case.input: case for case, _ in reversed(found)}
        known = {case.input for case, entry in found if "case" in entry.labels}
        return [
            (case, entry)
            for case, entry in found
            if "case" in entry.labels or (case.input not in known and first[case.input] is case)
        ]

    async def cases_beside(self, text: str, ids: Sequence[str]) -> dict[str, Near[Case]]:
        """These cases, whatever their state, as if a search for `text` had found them."""
        [vector], entries = await self.embed([text]), await self._get(ids, whole=True)
        return {
            id: Near(
                id,
                Case.model_validate_json(entry.summary),
                float(vector @ entry.vector),
                entry.born,
            )
            for id, entry in entries.items()
            if "case" in entry.labels and entry.vector is not None
        }

    async def failed_answers(self, input: str, limit: int) -> list[str]:
        """The outputs of the newest attempts that failed at this very task."""
        labels = (f"input:{digest(input)}", "failed", "logged", f"env:{self.env}", *self._where)
        entries = await newest_entries(self.store, self.namespace, labels, limit)
        return [each.output for each in (await self.episodes([e.id for e in entries])).values()]

    async def changed_since(self, ids: Sequence[str], position: int) -> bool:
        return any(entry.position > position for entry in (await self._get(ids)).values())

    async def has_logged(self, count: int, since: float) -> bool:
        """Whether a search may see this many episodes that ended after a time."""
        entries = await self._logged(count)
        outcomes = (Outcome.model_validate_json(entry.summary) for entry in entries)
        return len(entries) == count and all(outcome.ended > since for outcome in outcomes)

    async def _logged(self, limit: int, *further: str) -> list[Entry]:
        labels = ("episode", "logged", f"env:{self.env}", *self._where, *further)
        return await newest_entries(self.store, self.namespace, labels, limit)

    async def count(self, kind: Kind) -> int:
        return await count_stored(self.store, self.namespace, kind)

    def entries(self, labels: Sequence[str], whole: bool) -> AsyncIterator[list[Entry]]:
        """Every entry that has these labels, a page at a time."""
        return scan_pages(self.store, self.namespace, labels, _PAGE, whole)

    async def insert(self, episodes: Sequence[tuple[int, Episode]]) -> None:
        """Log episodes under their journal positions. One that is there already stays as it is."""
        # They get position 0, so that any change overwrites them, even one at the same event.
        if entries := await self._entries([(born, 0, episode) for born, episode in episodes]):
            await self.store.insert(self.namespace, entries)

    async def amend(self, episodes: Sequence[tuple[int, int, Episode]]) -> None:
        """Overwrite episodes, each given with the positions of its first and latest events."""
        if entries := await self._entries(episodes):
            await self.store.apply(self.namespace, entries)

    async def _entries(self, episodes: Sequence[tuple[int, int, Episode]]) -> list[Entry]:
        states = [read.state for *_, episode in episodes for read in episode.reads]
        vectors = iter(await self.embed(states))
        return [
            read_entry(episode, index, born, position, next(vectors))
            for born, position, episode in episodes
            for index in range(len(episode.reads))
        ]

    async def answers(self, cases: Sequence[Case]) -> dict[str, dict[str, Case]]:
        """The active cases that answer the same questions as these, by `question_label` and id."""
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
        items = [item for _, item in changes]
        vectors = await self.embed([index_text(item) for item in items])
        details = await preceding.details_of(self.store, self.namespace, items, self.embed)
        entries = [
            item_entry(
                item,
                stored[item.id].born if item.id in stored else position,
                position,
                vector,
                detail,
            )
            for (position, item), vector, detail in zip(changes, vectors, details, strict=True)
        ]
        await self.store.apply(self.namespace, entries)
        return Turnover.of(stored, entries)


def scope_of(keys: Iterable[str], metadata: Mapping[str, str]) -> dict[str, str]:
    """The `where` that `scope_by` asks for. A missing value matches no one else's."""
    return {key: metadata.get(key, "") for key in keys}


async def count_stored(store: Store, namespace: str, kind: Kind) -> int:
    return await store.count(namespace, _current(kind))


async def stamp_of(embedder: Embedder) -> Stamp:
    return Stamp(embedder=embedder.name, dimensions=(await embedder.embed(["probe"])).shape[1])


def check_format(stamp: Stamp, namespace: str) -> None:
    if stamp.format > FORMAT_VERSION:
        raise InputError(
            f"Namespace {namespace!r} is stored in format {stamp.format}, and this release reads "
            f"format {FORMAT_VERSION}: upgrade Seasoned."
        )


def _in_precedence(cases: list[Near[Case]], agent: str | None) -> list[Near[Case]]:
    """An agent's answer takes the place of a shared one, but for that agent alone."""
    if not agent:
        return sorted(cases, key=lambda near: (-near.similarity, bool(near.record.agent)))
    answered = {near.record.input for near in cases if near.record.agent}
    return [near for near in cases if near.record.agent or near.record.input not in answered]


def _current(kind: Kind) -> tuple[str, ...]:
    return (kind,) if kind == "episode" else (kind, "active")


def _parse(hits: Iterable[Hit], shape: Any) -> list[Near[Any]]:
    """Small records are cached, since every read finds much the same ones."""
    found = []
    for hit in sorted({h.id: h for h in hits}.values(), key=lambda h: (-h.similarity, -h.born)):
        parse = _parsed if len(hit.summary) < _LONGEST_CACHED else _parsed.__wrapped__
        found.append(Near(hit.id, parse(shape, hit.summary), hit.similarity, hit.born))
    return found


@lru_cache(maxsize=_CACHED_RECORDS)
def _parsed(shape: Any, summary: str) -> Any:
    return shape.model_validate_json(summary)
