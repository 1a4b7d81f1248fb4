"""What the cheaper tiers would answer. One that fails has no answer, and never fails the task."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from seasoned.core.concurrency import doing_without, not_waiting_for
from seasoned.core.learning import Artefact, Learner, Proposal
from seasoned.core.protocols import Lookup, Recall
from seasoned.core.records import Case, Message, Note, Shown
from seasoned.core.settings import Settings
from seasoned.core.text import paragraphs
from seasoned.experience.answers import answer_in
from seasoned.experience.cascade.question import Checks, Question
from seasoned.experience.given import MOST_SHOWN, bearing, overrule
from seasoned.experience.presentation import compose, fit
from seasoned.experience.recall import READ_PATIENCE
from seasoned.experience.search import Near
from seasoned.models.base import Request

T = TypeVar("T")

EXECUTOR, STUDENT, CORRECTION = "executor", "student", "correction"

_EXAMPLES, _SAME_QUESTIONS = 4, 4
_STUDENT_TOKENS = 512


@dataclass(frozen=True)
class Candidate:
    tier: str
    answer: str
    confidence: float
    source: str
    """The version or the model that it came from."""
    shown: tuple[Shown, ...] = ()
    """The cases and episodes that it rests on, so that a rollback of one reaches it."""

    def recall(self) -> Recall:
        note = Note(source=self.source, text=f"Confidence: {self.confidence:.3f}")
        return Recall(answer=self.answer, notes=(note,), shown=self.shown, mode=self.tier)


async def or_nothing(tier: str, step: Awaitable[T]) -> T | None:
    with doing_without(f"The cascade does without {tier}"):
        return await step
    return None


class Tiers:
    """For one question."""

    def __init__(
        self, question: Question, lookup: Lookup, checks: Checks, settings: Settings
    ) -> None:
        self._question, self._lookup, self._checks = question, lookup, checks
        self._settings = settings
        self._proposals: dict[str, Proposal] = {}

    async def guidance(self) -> tuple[Case | None, bool]:
        """A person's answer to this very question, and whether a given lesson bears on it."""
        question, lookup = self._question, self._lookup
        found = await lookup.experience.near(
            lookup.text, cases=_SAME_QUESTIONS, given_lessons=MOST_SHOWN
        )
        # Space around the same words makes no other question, but an exact match comes first.
        wanted = "correction", lookup.text.strip(), question.agent
        cases = sorted((near.record for near in found.cases), key=lambda c: c.input != lookup.text)
        corrections = (c for c in cases if (c.source, c.input.strip(), c.agent) == wanted)
        return next(corrections, None), overrule(await bearing(lookup, found.lessons))

    async def correction(self, case: Case) -> Candidate | None:
        """It is served only under the same prompt, and where no tool's result could change it."""
        question = self._question
        asked = question.prompt.user.strip()
        same = case.prompt.strip() == asked and case.context == question.context
        if question.tools or not (same and await self._checks.fits(case.answer)):
            return None
        return Candidate(CORRECTION, case.answer, 1.0, CORRECTION, (_shown(case.id),))

    async def learner(self, name: str, learner: Learner, version: Artefact) -> Candidate | None:
        self._proposals[name] = proposal = await learner.propose(self._lookup, version)
        if proposal.answer is None or not await self._checks.fits(proposal.answer):
            return None
        shown = tuple(map(_shown, proposal.support))
        return Candidate(
            name, proposal.answer, proposal.confidence, f"{name}:{version.name}", shown
        )

    def lacking(self, answer: str) -> list[str]:
        """The learners whose closed set of answers lacks this one."""
        return [name for name, p in self._proposals.items() if p.known and answer not in p.known]

    async def student(self) -> Candidate | None:
        question, lookup, settings = self._question, self._lookup, self._settings
        adaptation = next((p.adaptation for p in self._proposals.values() if p.adaptation), None)
        examples = await lookup.experience.examples_near(lookup.text, _EXAMPLES)
        system = "" if adaptation and adaptation.short_prompt else question.prompt.system
        prompt = replace(question.prompt, system=paragraphs(system, question.task.instructions))
        recall = Recall()
        with not_waiting_for(student=READ_PATIENCE * settings.service.recall_seconds):
            window = await lookup.models.context_window("student")
            if not adaptation:  # An adapter was trained without examples.
                whole = Recall(
                    items=tuple(near.record for near in examples),
                    shown=tuple(near.shown() for near in examples),
                )
                recall = fit(whole, int(window * settings.memory_share))
            turns = [Message(role="user", content=prompt.user)]
            request = Request(
                messages=compose(prompt, turns, recall, bool(question.tools), 0),
                max_tokens=min(prompt.max_tokens or _STUDENT_TOKENS, window // 2),
                tools=question.tools,
                choices=prompt.choices,
                json_schema=prompt.json_schema,
                adapter=adaptation.name if adaptation else None,
            )
            reply = await lookup.models.complete("student", request)
        answer = answer_in(reply.message) if reply.finish == "stop" else None
        if answer is None or not await self._checks.fits(answer):
            return None
        source = adaptation.name if adaptation else settings.endpoint("student").model
        confidence = await self._confidence(answer, examples)
        return Candidate(STUDENT, answer, confidence, f"{STUDENT}:{source}", recall.shown)

    async def _confidence(self, answer: str, examples: Sequence[Near[Case]]) -> float:
        """Only its order matters. An answer that a learner also gives ranks above any other."""
        for each in sorted(self._proposals.values(), key=lambda each: -each.confidence):
            if each.answer is None:
                continue
            if await or_nothing(STUDENT, self._checks.agrees(answer, each.answer)):
                return 0.8 + 0.2 * each.confidence
        return 0.8 * max((near.similarity for near in examples), default=0.0)


def _shown(id: str) -> Shown:
    return Shown(id=id, similarity=1.0)
