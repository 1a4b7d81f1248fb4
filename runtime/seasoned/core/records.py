"""What Seasoned stores. A change here is a change of the stored format."""

import hashlib
import json
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from seasoned_client.schemas.service import Status as Status

FORMAT_VERSION = 2

EXPLORING = "exploring"
"""The mode of a read whose attempt only looks for a right answer, after the task has failed."""

COMMENT = "comment"
"""The source of a lesson that was written from a person's comment."""

Reward = Annotated[float, Field(ge=0, le=1)]
Role = Literal["executor", "summarizer", "parammem", "judge", "student"]
Stage = Literal["read", "act", "score"]
Stop = Literal["answered", "reused", "empty", "steps", "tokens", "time", "context"]
ItemState = Literal[
    "active", "pending", "superseded", "evicted", "retired", "quarantined", "forgotten"
]
Standing = Literal["probation", "proven", "harmful", "expired"]
Scorer = Literal["judge", "request"]
Origin = Literal["task", "proxied", "recorded", "imported"]

_SORTED_JSON = json.JSONEncoder(sort_keys=True)


def digest(*parts: JsonValue) -> str:
    """A short name that is the same in every process for the same parts."""
    return hashlib.sha256(_SORTED_JSON.encode(parts).encode()).hexdigest()[:20]


def digest_of_many(texts: Iterable[str]) -> str:
    """`digest(*texts)`, without holding them all."""
    hashed = hashlib.sha256(b"[")
    for number, text in enumerate(texts):
        hashed.update(f"{', ' if number else ''}{json.dumps(text)}".encode())
    hashed.update(b"]")
    return hashed.hexdigest()[:20]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Task(Record):
    id: str
    input: str
    instructions: str = ""
    """Its own system prompt, which follows the environment's."""
    expected: str | None = None
    alternatives: tuple[str, ...] = ()
    """Further answers that are as right as `expected`."""
    env: str | None = None
    """Which of the service's environments it is for, unless for the default."""
    metadata: dict[str, str] = {}
    data: dict[str, JsonValue] = {}
    """The row's other columns. Only the environment sees them, since they may hold the answer."""

    @property
    def answers(self) -> tuple[str, ...]:
        """Every right answer, `expected` first."""
        return () if self.expected is None else (self.expected, *self.alternatives)

    @property
    def fingerprint(self) -> str:
        """Tells a task that is submitted again from another task under the same id."""
        return digest(self.model_dump(mode="json", exclude={"id"}, exclude_defaults=True))


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, JsonValue]
    """A JSON Schema."""


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be valid JSON."""


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    media: tuple[str, ...] = ()
    """A digest of each picture, recording or file in it. Their contents are not stored."""


class Usage(Record):
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    unreadable: int = 0
    """Calls whose reply did not have the requested shape."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count - getattr(other, name) for name, count in vars(self).items()})


class Shown(Record):
    """A case or lesson that reached the model, directly or through guidance made from it."""

    id: str
    similarity: float
    probability: float = 1.0
    """The chance of drawing it, given the draws before it."""


class Note(Record):
    """Text written for one attempt, such as a reflection. It is logged but never retrieved."""

    source: str
    text: str


class Draw(Record):
    """The random draw that decided whether a retrieved lesson was shown or withheld."""

    id: str
    shown: bool
    probability: float
    """Of its being shown."""
    baselines: tuple[float, float] | None = None
    """The rewards that the trial is measured against: the lesson's, and its kind's."""


class Proposed(Record):
    """An answer that a learner offered for a task, and how it turned out."""

    learner: str
    confidence: float
    served: bool = False
    """If so, its reward is the episode's."""
    reward: Reward | None = None
    """What it would have earned instead, if that could be found out."""


class Assignment(Record):
    """The random draw that decided whether a task got any memory."""

    held_out: bool
    holdout: float
    """The chance of getting none."""
    seed: int
    forecast: tuple[float, float]
    """The reward expected before the draw, with memory and without."""


class Read(Record):
    """One look at memory: before the first step, or before every step."""

    turn: int
    """How many of the episode's messages came before it."""
    state: str
    version: int
    shown: tuple[Shown, ...] = ()
    prompted: tuple[str, ...] | None = None
    """Those of them that stood in the prompt themselves, best first. Format 1 does not say."""
    notes: tuple[Note, ...] = ()
    draws: tuple[Draw, ...] = ()
    mode: str = ""
    """Which way the method chose to use experience, where it has several."""
    mode_probability: float | None = None
    stop_probability: float | None = None
    """See `Recall`. None where the method gave none."""
    value: float | None = None
    """The method's estimate of the return from this state."""
    guess: str | None = None
    """The digest of an answer that it could have reused, which a correction can then score."""
    calls: int = 0
    """Model calls that the read itself made."""
    proposed: tuple[Proposed, ...] = ()
    adapter: str | None = None
    """The version of the executor's adapter that did the task."""


class Routed(Record):
    """What the cascade did with a task or a proxied call."""

    tier: str
    """The one that answered, which may be the executor."""
    trusted: str | None = None
    """The one that answered, or would have but for an audit or shadow mode."""
    audit_chance: float | None = None
    """It was fixed before the draw."""
    audited: bool = False
    agreed: bool | None = None
    """Whether the trusted tier's answer was the executor's, if the two were compared."""
    teaches: bool = False
    """Whether the cheaper tiers may learn from the executor's answer."""


class Setup(Record):
    """What the executor was given besides the task."""

    system: str
    tools: tuple[ToolSpec, ...]


class Scores(Record):
    """What an episode's scores count as in the lift."""

    reward: Reward | None = None
    """Its reward, unless that is only the judge's or was asked for."""
    judged: Reward | None = None


class Episode(Record):
    """One attempt at a task, or one turn of a proxied conversation."""

    id: str
    task_id: str
    input: str
    env: str
    origin: Origin = "task"
    restored: bool = False
    """True if it came from an export, so that this namespace's figures never counted it."""
    metadata: dict[str, str] = {}
    rollout: int = 0
    attempt: int = 0
    conversation: str = ""
    """The id of a proxied turn's conversation, which is also the id of its first turn."""
    previous: str = ""
    """The id of the turn that this one follows. Several may follow the same one."""
    history: str = ""
    """A digest of the conversation before its request."""
    run: str = ""
    """The id of the run that the client put it in, if any."""
    draw: str = ""
    """Shared by the turns that have one holdout draw, and so one term in the lift."""
    side: bool = False
    """True for a call about a conversation, such as for its title, and not a part of it."""
    created: float
    seconds: float
    stages: dict[Stage, float] = {}
    """Where those seconds went."""
    model: str
    reads: tuple[Read, ...]
    messages: tuple[Message, ...]
    """The task's prompt and what followed, without the system prompt or anything from memory."""
    segments: int = 0
    """How many further store entries hold its text. See `experience/segments.py`."""
    media: tuple[str, ...] = ()
    """The digests of the pictures, recordings and files that were part of the question."""
    instructions: str = ""
    """An outside agent's system prompt, or a task's own."""
    system: str = ""
    """In a run, the digest of the environment's system prompt. See `storage/prompts.py`."""
    agent: str = ""
    """The outside agent whose memory it belongs to. If empty, what it teaches is shared."""
    setup: Setup | None = None
    """Kept only where an adapter is to be trained with it."""
    output: str
    stop: Stop
    reward: Reward | None
    succeeded: bool
    scored_by: Scorer | None = None
    """Set if `reward` is the judge's, or is a rating that Seasoned asked a person for."""
    unasked: Reward | None = None
    """The rating that a requested one replaced, which is still the one in the lift."""
    judged: Reward | None = None
    """The judge's score. It is the `reward` too, until there is another."""
    feedback: str = ""
    correction: str | None = None
    corrected: bool = False
    """True if `correction` was sent in about this answer, and is not just a task's expected one."""
    comment: str = ""
    """A person's words about the reply. They teach a lesson, and are never shown as an answer."""
    usage: dict[Role, Usage] = {}
    assignment: Assignment | None = None
    routed: Routed | None = None
    state: Literal["logged", "quarantined", "forgotten"] = "logged"
    withdrawn_by: tuple[str, ...] = ()
    """The ids whose rollback or forgetting reached it."""

    @property
    def shown(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.id for read in self.reads for item in read.shown))

    @property
    def attempted(self) -> tuple[Message, ...]:
        """The task and what followed. An outside agent's may have come after other messages."""
        if self.origin == "task":
            return self.messages
        return (Message(role="user", content=self.input), *self.messages[self.reads[0].turn :])

    @property
    def scores(self) -> Scores:
        # The turns that a person is asked to rate are no random sample, and would bias any mean.
        unasked = self.unasked if self.scored_by else self.reward
        return Scores(reward=unasked, judged=self.judged)

    @property
    def rated(self) -> bool:
        """Whether a person or its environment has scored it."""
        return self.reward is not None and self.scored_by != "judge"

    @property
    def imitable(self) -> bool:
        """Whether the cascade's tiers learn its answer. Any word against the answer outranks it."""
        doubted = self.correction or self.comment or not (self.reward is None or self.succeeded)
        return bool(self.routed and self.routed.teaches and self.state == "logged" and not doubted)

    @property
    def measured(self) -> bool:
        """Whether its reward counts towards the namespace's figures, as a first attempt's does."""
        return not (self.rollout or self.attempt or self.restored or self.origin == "imported")


class Outcome(Record):
    """One read and what came of it: the row of the outcome log that every estimate uses."""

    episode_id: str
    shown: tuple[str, ...]
    mode: str
    calls: int
    reward: Reward | None
    """The episode's reward, however many steps later it came."""
    ended: float = 0.0
    next_value: float | None = None
    """The value estimated at the following read; None at the episode's last read."""


class Case(Record):
    """A task, or one step of a task, with an answer that is known to be right."""

    kind: Literal["case"] = "case"
    id: str
    input: str
    prompt: str
    answer: str
    steps: str = ""
    media: tuple[str, ...] = ()
    """As in `Episode`. The case is found only by a question that has the same."""
    context: str = ""
    """A digest of the system prompt and messages before an outside agent's question, if any."""
    source: Literal["success", "correction"]
    judged: bool = False
    """True if only the judge has called it a success."""
    scope: Literal["task", "step"] = "task"
    env: str
    agent: str = ""
    """As in `Episode`."""
    metadata: dict[str, str] = {}
    parents: tuple[str, ...]
    corrects: str | None = None
    """The digest of the wrong answer that the correction replaced."""
    state: ItemState = "active"
    withdrawn_by: tuple[str, ...] = ()
    resumes_as: ItemState | None = None
    """Its state once it is out of quarantine."""

    @property
    def authors(self) -> tuple[str, ...]:
        """The parents that its text came from. With steps, that is only the first."""
        return self.parents[:1] if self.steps else self.parents


class LessonEvidence(Record):
    """What came of showing and withholding it at random. See `methods/lesson_evidence.py`."""

    standing: Standing = "probation"
    shown: int = 0
    shown_reward: float = 0.0
    withheld: int = 0
    withheld_reward: float = 0.0
    baseline: float = 0.5
    """The recent mean reward of both."""
    benefit: tuple[float, ...] = ()
    harm: tuple[float, ...] = ()
    """The e-values for "it helps" and for "it harms", one for each stake."""
    plain_harm: tuple[float, ...] = ()
    """`harm` without its top-ups, which is the part that a revised score can correct exactly."""
    rank: int | None = None
    """Its place among the lessons tested, which sets how much proof it needs."""
    since: int = 0
    """How many tasks its method had reviewed when probation began."""

    @property
    def count(self) -> int:
        return self.shown + self.withheld


class Lesson(Record):
    """Advice distilled from episodes."""

    kind: Literal["lesson"] = "lesson"
    id: str
    key: str
    """The text that it is indexed by."""
    scenario: str
    content: str
    keywords: tuple[str, ...] = ()
    confidence: Reward = 1.0
    tools: tuple[str, ...] = ()
    source: str
    given: bool = False
    """True if a person put it here. It then needs no proof, and is retired only if it hurts."""
    env: str
    agent: str = ""
    """As in `Episode`."""
    metadata: dict[str, str] = {}
    parents: tuple[str, ...]
    absorbed: int = 0
    """How many of the last parents only confirmed it. Its text came from the others."""
    uses: int = 0
    successes: int = 0
    trials: LessonEvidence | None = None
    retracted: bool = False
    """True if it was retired because the score that it was written from changed."""
    state: ItemState = "active"
    withdrawn_by: tuple[str, ...] = ()
    resumes_as: ItemState | None = None


Item = Annotated[Case | Lesson, Field(discriminator="kind")]


class Result(Record):
    """Where a task stands."""

    id: str
    input: str
    status: Status
    output: str | None = None
    reward: Reward | None = None
    """Of the last attempt."""
    first_reward: Reward | None = None
    first_scores: Scores | None = None
    """Set if `first_reward` is a rating that was asked for: what counts in its place."""
    fields: dict[str, bool] = {}
    """Whether each field of the last attempt's answer was right: see `Score.fields`."""
    error: str | None = None
    stop: Stop | None = None
    answered_by: str | None = None
    """The learner that gave or wrote the answer, if one did."""
    shown: tuple[str, ...] = ()
    episodes: tuple[str, ...] = ()
    usage: dict[Role, Usage] = {}
    profile: dict[str, str] = {}
    """The settings that give the result its meaning: see `Settings.profile`."""
    terms: dict[str, str] = {}
    """The settings that it was scored under: see `Settings.terms`."""
    metadata: dict[str, str] = {}
    """The task's, by which `forget` finds a result that has outlived its episodes."""
    expected: tuple[str, ...] = ()
    feedback: str = ""
    assignment: Assignment | None = None
    """These three are for a run's report, so the service leaves them out of a scored result."""

    @property
    def scores(self) -> Scores:
        """What its first attempt counts as in a run's lift and learning curve."""
        return self.first_scores or Scores(reward=self.first_reward)


class Drawn(Record):
    """Journal event: an outside agent was given memory, or none. Its episode may follow."""

    event: Literal["drawn"] = "drawn"
    assignment: Assignment
    model: str


class Earlier(Record):
    """How an episode stood, and was counted, before the event that changes it."""

    change: Literal["recorded", "continued", "scored", "judged"]
    """`judged` only notes the judge's score. One that becomes the reward is `scored`."""
    born: int
    """The position of its first event."""
    reward: Reward | None = None
    succeeded: bool = False
    correction: str | None = None
    comment: str | None = None
    """`correction` and `comment` are digests."""
    usage: Usage = Usage()
    kept: int | None = None
    """If set, the event's episode holds only the messages that follow this many earlier ones."""


class Term(Scores):
    """What one holdout draw counts as in the lift. Each score is the mean over its turns."""

    born: int
    """The position of the draw's first event."""
    succeeded: bool = False
    usage: Usage = Usage()

    @classmethod
    def of(cls, episode: Episode, born: int, success_threshold: float = 1.0) -> "Term":
        """The term of an episode that has its draw to itself."""
        usage, succeeded = sum(episode.usage.values(), Usage()), episode.succeeded
        if episode.scored_by == "request":
            succeeded = episode.unasked is not None and episode.unasked >= success_threshold
        return cls(**dict(episode.scores), born=born, succeeded=succeeded, usage=usage)


class Committed(Record):
    """Journal event: a task ended, with one episode per attempt of each rollout.

    With `earlier`, it holds the new state of one episode that an earlier event began.
    """

    event: Literal["committed"] = "committed"
    episodes: tuple[Episode, ...]
    earlier: Earlier | None = None
    terms: tuple[Term, Term] | None = None
    """If its draw is already counted, the term before and after. Format 1 has only `earlier`."""
    bypassed: int = 0
    """Proxied calls that had to do without memory, since the last event that told of any."""

    @property
    def recount(self) -> tuple[Term, Term] | None:
        """The term to take out of the figures, and the one to put in. None for a new draw."""
        if self.terms or (earlier := self.earlier) is None:
            return self.terms
        counted = earlier.model_dump(include={"born", "reward", "succeeded", "usage"})
        return Term(**counted), Term.of(self.episodes[0], earlier.born)

    @property
    def teaches(self) -> bool:
        """Whether to learn from it. A call added after a score was not scored, so it is not."""
        return not (self.earlier and self.earlier.change in ("continued", "judged"))

    @property
    def adds_segment(self) -> bool:
        return bool(self.earlier and self.earlier.kept is not None and self.episodes[0].segments)

    @property
    def revises(self) -> bool:
        """Whether it takes back a score, a correction or a comment that was learned from."""
        if self.earlier is None or self.earlier.change != "scored":
            return False
        episode = self.episodes[0]
        reworded = self.earlier.comment not in (None, digest(episode.comment))
        return self.earlier.reward is not None or reworded or episode.origin == "imported"


class Revised(Record):
    """Journal event: the new state of these items, whole, so that a replay changes nothing."""

    event: Literal["revised"] = "revised"
    items: tuple[Item, ...]


class Restored(Record):
    """Journal event: records of an export that appeared together. None replaces a stored one."""

    event: Literal["restored"] = "restored"
    episodes: tuple[Episode, ...] = ()
    items: tuple[Item, ...] = ()
    documents: dict[str, str] = {}
    """The figures and the methods' states. They are taken up only where there are none yet."""


class AdminCommand(Record):
    """Journal event: an operator's command. What it affects is worked out when it is applied."""

    event: Literal["ordered"] = "ordered"
    action: Literal["forget", "rollback", "undo", "approve"]
    id: str
    depth: int = 0
    labels: tuple[str, ...] = ()
    """If given, it is about every record that has them all, and `id` only names the command."""


Event = Annotated[
    Drawn | Committed | Revised | Restored | AdminCommand, Field(discriminator="event")
]
