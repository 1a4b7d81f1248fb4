"""Every setting, with its default."""

import io
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from seasoned.core.postgres_url import SCHEME, PostgresUrl
from seasoned.core.records import Record, Role, digest

EMBEDDER = "ibm-granite/granite-embedding-97m-multilingual-r2+centred"
SERVED_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CPU_MODEL = "ibm-granite/granite-4.0-350m"
GPU_MODEL = "Qwen/Qwen3-8B"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
MIN_TRAINING_SAMPLES = 8
MAX_CRITERIA = 20
REFLECTIVE_ATTEMPTS = 5
REFLECTIVE_AGENTS = ("reflexion", "dot", "dot-bank", "paramagent", "paramagent-plus")

URL_START = re.compile(r"[a-z][a-z0-9+:]+:/", re.IGNORECASE)


def _not_a_url(path: Path) -> Path:
    if URL_START.match(str(path)):
        raise ValueError("it takes a path on this machine, not a URL")
    return path


def _proper_share(share: float) -> float:
    if not 0 < share < 1:
        raise ValueError("give the share that must agree, above 0 and below 1, such as 0.95")
    return share


def _json_object_text(given: object) -> object:
    """From an object, its JSON or a file's name. As text, its keys keep their order everywhere."""
    try:
        if isinstance(given, str) and given.lstrip().startswith("{"):
            given = json.loads(given)
        elif isinstance(given, str | Path):
            given = json.loads(_not_a_url(Path(given)).read_bytes())
        if not isinstance(given, dict):
            raise ValueError("it must be a JSON object, or a file that holds one")
        return json.dumps(given, ensure_ascii=False)
    except OSError as error:
        raise ValueError(f"cannot read {error.filename} ({error.strerror})") from None
    except (json.JSONDecodeError, TypeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None


def _file_or_server(given: object) -> Path | PostgresUrl:
    if isinstance(given, PostgresUrl):
        return given
    if isinstance(given, str) and SCHEME.match(given.strip()):
        return PostgresUrl.parse(given)
    if not isinstance(given, str | os.PathLike) or URL_START.match(str(given)):
        raise ValueError("it takes the path of a SQLite file, or a postgresql:// URL")
    return Path(given)


JsonObjectText = Annotated[str, BeforeValidator(_json_object_text)]


def _text_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError:
        raise ValueError("it must name a text encoding, such as cp1252 or shift_jis") from None
    return name


LocalPath = Annotated[Path, AfterValidator(_not_a_url)]
DatabaseLocation = Annotated[
    Path | PostgresUrl,
    PlainValidator(_file_or_server, json_schema_input_type=str),
    PlainSerializer(lambda db, info: str(db) if info.mode_is_json() else db),
]
Share = Annotated[float, Field(gt=0, le=1)]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Criterion = Annotated[str, Field(pattern=r"\S")]
HttpUrl = Annotated[str, Field(pattern=r"^https?://\S+$")]


class LedgerLimits(Record):
    queue: int = 10_000
    """Unfinished tasks per queue."""
    journal: int = 100_000
    """Untrimmed events per queue, past which no new task is accepted."""
    journal_bytes: PositiveInt = 2**30
    """The same bound, on their size."""
    results: int = 1_000_000
    """Finished tasks kept per queue. An older id no longer deduplicates."""
    failures: int = 3
    """Calls of `fail` after which a task ends in `error`."""
    lapses: int = 4
    """Expired leases after which a task ends in `error`."""
    replicas: NonNegativeInt = 0
    """Redis replicas that must have a write before it is acknowledged or read."""


class Vllm(Record):
    """An engine that `seasoned serve` runs through `ray.serve.llm`."""

    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt = 1
    target_requests: PositiveInt = 32
    """Requests in flight per replica, above which another replica is added."""
    max_requests: PositiveInt = 256
    tensor_parallel: PositiveInt = 1
    accelerator_type: str | None = None
    tool_parser: str | None = "hermes"
    prefix_caching: bool = True
    engine_kwargs: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas is above max_replicas ({self.max_replicas})")
        if self.target_requests > self.max_requests:
            raise ValueError(f"max_requests is below target_requests ({self.target_requests})")
        return self


class Endpoint(Record):
    """One role's model. What is left out comes from the settings of the same name."""

    model: str | None = None
    base_url: HttpUrl | None = Field(default=None, repr=False)
    api_key_env: str = "OPENAI_API_KEY"
    """The variable that holds the key, so that the key itself is never a setting."""
    context_window: PositiveInt | None = None
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    extra_body: dict[str, JsonValue] = {}
    adapter_path: str | None = None
    """Where the vLLM server at `base_url` sees the adapters' folder."""
    vllm: Vllm | None = None


_NO_ENDPOINT = Endpoint()


class Judge(Endpoint):
    """The service's judge. Unless it is given a model of its own, it uses the summarizer's."""

    rubric: Annotated[tuple[Criterion, ...], Field(max_length=MAX_CRITERIA)] = ()
    """The criteria of a good reply, as a list or one on each line. Without any, it is off."""
    share: Share = 0.2
    """The chance that a conversation, run or task is judged."""
    per_hour: PositiveInt = 1000
    """Each namespace's budget of turns. It fills at this rate, up to an hour's worth."""
    wait_seconds: Annotated[float, Field(ge=0, le=86_400)] = 120.0
    """How long a turn waits for the user's next message, before it is judged without one."""

    @field_validator("rubric", mode="before")
    @classmethod
    def _split_rubric(cls, given: object) -> object:
        return criteria_in(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_rubric(self) -> Self:
        if not self.rubric and self.model_dump(exclude_defaults=True):
            raise ValueError("the judge is off until judge.rubric says what a good reply is")
        return self


def criteria_in(rubric: str | Sequence[str]) -> list[str]:
    lines = rubric.splitlines() if isinstance(rubric, str) else rubric
    return [line.strip() for line in lines if line.strip()]


class Lora(Record):
    rank: Annotated[int, Field(ge=1, le=512)] = 16
    alpha: PositiveInt = 32
    learning_rate: Share = 2e-4
    epochs: Annotated[int, Field(ge=1, le=100)] = 3
    resources: dict[str, PositiveFloat] = {}
    """What the trainer asks Ray for. Empty is a GPU if the cluster has one."""


class Training(Lora):
    """How ParamMem's adapter is made."""

    every: NonNegativeInt = 500
    """New tasks between jobs, while the agent uses the adapter. 0 is never."""
    source: Literal["episodes", "teacher"] = "episodes"
    target: Literal["auto", "mistakes", "decomposition"] = "auto"
    samples: Annotated[int, Field(ge=MIN_TRAINING_SAMPLES, le=10_000)] = 500
    rounds: Annotated[int, Field(ge=1, le=10)] = 1
    hint_tokens: Annotated[int, Field(ge=8, le=4096)] = 96
    diversity_tasks: Annotated[int, Field(ge=1, le=100)] = 2
    max_seconds: PositiveFloat = 21_600.0


class AdapterTraining(Lora):
    """How the executor's adapter is made."""

    learning_rate: Share = 7e-4
    every: NonNegativeInt = 1000
    """New tasks between jobs. 0 is never."""
    at_end: PositiveInt = 100
    """A run that ends with this many new tasks also trains."""
    samples: Annotated[int, Field(ge=MIN_TRAINING_SAMPLES, le=100_000)] = 5000
    """The most tasks to train on, which are the newest."""
    prompt: Literal["auto", "short", "full"] = "auto"
    """`short` leaves out the system prompt. `auto` does so where one reply finishes a task."""
    max_seconds: PositiveFloat = 21_600.0


class Service(Record):
    """What only `seasoned serve` uses."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65_535)] = 8000
    envs: dict[Name, dict[str, JsonValue]] = Field(default={}, repr=False)
    """Further environments that a task may name, each with settings of its own."""
    api_replicas: PositiveInt = 1
    consolidators: PositiveInt = 1
    min_workers: NonNegativeInt = 1
    max_workers: PositiveInt = 4
    worker_cpus: NonNegativeFloat = 0.0
    idle_seconds: NonNegativeFloat = 60.0
    drain_seconds: NonNegativeFloat = 30.0
    max_namespaces: PositiveInt = 100
    max_batch: PositiveInt = 1000
    max_body_bytes: PositiveInt = 32_000_000
    guidance_tokens: PositiveInt = 3000
    recall_seconds: PositiveFloat = 2.0
    """The longest that a proxied call waits for memory, and again for being recorded."""
    runs_from_traceparent: bool = False
    """Whether proxied calls with one trace id in `traceparent` are one run."""
    mcp_origins: tuple[str, ...] = ()
    """The values of `Origin` that `/mcp` accepts, besides the service's own on loopback."""

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.min_workers > self.max_workers:
            raise ValueError("min_workers is above max_workers")
        return self


class Settings(Record):
    model_config = ConfigDict(hide_input_in_errors=True)  # It may hold a password.

    # Where things live
    home: LocalPath = Path(".seasoned")
    namespace: Name = "default"
    redis_url: str | None = Field(default=None, repr=False)
    qdrant_url: HttpUrl | None = Field(default=None, repr=False)
    ray_address: str | None = None
    adapter_url: Annotated[str, Field(pattern=r"^s3://\S+$")] | None = None
    url: HttpUrl | None = Field(default=None, repr=False)
    """A running service, for the commands that talk to one."""
    service: Service = Service()

    # What runs
    env: str = "answer"
    env_options: dict[str, JsonValue] = {}
    db: DatabaseLocation | None = None
    labels: tuple[str, ...] = ()
    json_schema: JsonObjectText | None = None
    """The shape of `extract`'s answers. By default it is inferred from the stream's."""
    agent: str = "react"
    agent_options: dict[str, JsonValue] = {}
    memory: str = "auto"
    memory_options: dict[str, JsonValue] = {}
    learners: tuple[str, ...] | None = None
    """What is trained, besides what the agent needs. Empty, or `none`, trains nothing at all."""
    feedback: Literal["correction", "outcome"] = "correction"
    read: Literal["task", "step"] = "task"
    holdout: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The share of tasks that get no memory, against which the live lift is measured."""
    approve_lessons: bool = False
    success_threshold: Share = 1.0
    cascade: Annotated[float, AfterValidator(_proper_share)] | None = None
    """Answer without the executor, while at least this share of such answers agree with it."""
    shadow: bool = False
    """Only measure what the cascade would have saved."""
    training: Training = Training()
    adapter: AdapterTraining = AdapterTraining()

    # Scope and privacy
    scope_by: tuple[str, ...] = ()
    """Metadata keys. A task recalls only items whose values for them match its own."""
    redact: str | None = None
    """`module:function`, which every text passes through before it is stored."""
    retention_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    unscored_days: Annotated[float, Field(gt=0, le=36_500)] = 7.0
    purge_seconds: Annotated[float, Field(ge=0, le=86_400)] = 60.0
    """After text is erased, how long until the embedded files begin to be rewritten without it."""

    # The stream
    input_field: str = "input"
    expected_field: str = "expected"
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None
    """Of text files that have no byte-order mark. By default, UTF-8."""
    sheet: str | None = None
    alternatives: bool | None = None
    """Whether a list of answers means that any one is right. By default, in an `ideal` column."""
    limit: PositiveInt | None = None
    shuffle: bool = False
    seed: int = 0
    eval: LocalPath | None = None
    eval_sheet: str | None = None
    eval_split: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of the task file to hold out, in place of `eval`."""
    eval_limit: PositiveInt | None = None
    eval_baseline: bool = True
    """Whether the held-out tasks are also run without memory."""
    eval_rollouts: Annotated[int, Field(ge=1, le=64)] = 1
    compare: dict[str, JsonValue] = Field(default={}, repr=False)
    """The arms, seeds and rounds of `seasoned compare`, which checks them."""

    # Models. Prices are per million tokens.
    model: str | None = None
    base_url: HttpUrl | None = Field(default=None, repr=False)
    context_window: PositiveInt | None = None
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    vllm: Vllm | None = None
    executor: Endpoint = Endpoint()
    summarizer: Endpoint = Endpoint()
    parammem: Endpoint = Endpoint()
    judge: Judge = Judge()
    student: Endpoint = Endpoint()
    """The cascade's small model. It is used only if it is given a `model`."""
    embed_model: str = "auto"
    """`auto` is the embedder that the namespace has, or the default for a new one."""
    embed_base_url: HttpUrl | None = Field(default=None, repr=False)
    embed_api_key_env: str = "OPENAI_API_KEY"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    temperature: NonNegativeFloat = 0.0
    sampling_temperature: NonNegativeFloat = 0.9
    """Used for retries and parallel rollouts, which would otherwise repeat each other."""
    request_timeout: PositiveFloat = 120.0
    request_retries: NonNegativeInt = 4
    max_spend: PositiveFloat | None = None
    max_total_tokens: PositiveInt | None = None

    # Budgets of one task
    attempts: Annotated[int, Field(ge=1, le=32)] = 1
    rollouts: Annotated[int, Field(ge=1, le=64)] = 1
    exploration: Annotated[int, Field(ge=0, le=32)] | None = None
    """Answers sampled after a failure with no correction. Default: 3 under `auto`, else 0."""
    max_steps: PositiveInt = 30
    max_reply_tokens: PositiveInt | None = None
    max_reasoning_tokens: NonNegativeInt = 16_384
    """The most that is added to any role's reply limit, once its model is seen to reason."""
    max_episode_tokens: PositiveInt = 16_384
    """Tokens that the executor may write in one attempt, without its reasoning."""
    max_episode_seconds: PositiveFloat = 1800.0
    tool_timeout: PositiveFloat = 60.0

    # Bounds of the whole
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 16
    workers: PositiveInt | None = None
    lease_seconds: PositiveFloat = 30.0
    retry_seconds: NonNegativeFloat = 2.0
    memory_share: Share = 0.5
    """The share of the context window that memory may fill."""
    max_lag: NonNegativeInt | None = None
    max_cases: PositiveInt = 100_000
    max_episodes: PositiveInt = 1_000_000
    ledger: LedgerLimits = LedgerLimits()

    @model_validator(mode="before")
    @classmethod
    def _default_attempts(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("agent") in REFLECTIVE_AGENTS:
            return {"attempts": REFLECTIVE_ATTEMPTS} | given
        return given

    @field_validator("learners", mode="before")
    @classmethod
    def _split_learners(cls, given: object) -> object:
        names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
        return () if names in (["none"], ("none",)) else names

    @property
    def embedder(self) -> str:
        """`embed_model`, with `auto` read as for a new namespace."""
        if self.embed_model != "auto":
            return self.embed_model
        return SERVED_EMBEDDER if self.embed_base_url else EMBEDDER

    @property
    def db_file(self) -> Path | None:
        return self.db if isinstance(self.db, Path) else None

    @property
    def absolute_db(self) -> Path | PostgresUrl | None:
        """`db`, for a process that starts in another folder."""
        return self.db_file.absolute() if self.db_file else self.db

    @property
    def window(self) -> int:
        """How many tasks a run may have started, and not yet learned from."""
        lag = max(self.concurrency, 16) if self.max_lag is None else self.max_lag
        return self.concurrency + lag

    @property
    def outage_seconds(self) -> float:
        """How long a loop waits for a part that is down."""
        return 150 * self.retry_seconds

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        executor = self.endpoint("executor")
        if self.max_spend and None in (executor.input_price, executor.output_price):
            raise ValueError("max_spend needs input_price and output_price, per million tokens")
        return self

    @model_validator(mode="after")
    def _check_cascade(self) -> Self:
        student, learners = self.student.model, self.learners
        if self.student != Endpoint() and not student:
            raise ValueError("the student has no model: name one in student.model")
        if self.cascade is None:
            if student or self.shadow:
                name = "student" if student else "shadow"
                raise ValueError(
                    f"{name} is for the cascade: give it a share, as in --cascade 0.95"
                )
        elif not student and learners == ():
            raise ValueError("the cascade has no tier: give it learners, or set student.model")
        elif not student and "adapter" in (learners or ()):
            raise ValueError("the cascade's adapter is trained for a student: set student.model")
        return self

    def endpoint(self, role: Role) -> Endpoint:
        own, ours, defaults = vars(getattr(self, role)), vars(self), vars(_NO_ENDPOINT)
        shared = {name: ours[name] for name in defaults if name in ours}
        if role in ("judge", "student") and not (own["model"] or own["base_url"]):
            shared = dict(vars(self.endpoint("summarizer")))
        elif role == "student":  # It is another model than the one that these describe.
            shared |= dict.fromkeys(("input_price", "output_price", "context_window"))
        return Endpoint(**shared | {k: own[k] for k in defaults if own[k] != defaults[k]})

    def prices(self) -> dict[Role, tuple[float, float]]:
        """Input and output, per million tokens, for the roles that have either."""
        endpoints = {role: self.endpoint(role) for role in get_args(Role)}
        return {
            role: (each.input_price or 0.0, each.output_price or 0.0)
            for role, each in endpoints.items()
            if (each.input_price, each.output_price) != (None, None)
        }

    def profile(self) -> dict[str, str]:
        """Return the settings that two results must share to be counted together."""
        return {
            "env": self.env,
            "agent": self.agent,
            "memory": self.memory,
            "feedback": self.feedback,
            "model": self.endpoint("executor").model or "",
        }

    def terms(self) -> dict[str, str]:
        """Return the scoring settings that they must also share. Reports do not show these."""
        # Relative to the home, so that the two can be moved together.
        file = self.db_file and os.path.relpath(self.db_file.resolve(), self.home.resolve())
        return {
            "db": str(file or self.db or ""),
            "env_options": digest(self.env_options),
            "success_threshold": str(self.success_threshold),
            "attempts": str(self.attempts),
        }
