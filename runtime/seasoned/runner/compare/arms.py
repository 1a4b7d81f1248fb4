"""Turns a plan into arms, each checked, with its reference and a namespace for every seed."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from seasoned.core import plugins
from seasoned.core.errors import InputError
from seasoned.core.records import digest
from seasoned.core.settings import Endpoint, Settings
from seasoned.models.connect import ROLES
from seasoned.runner.compare.plan import ComparisonPlan, Overrides, override
from seasoned.runner.evaluation import INCIDENTAL, changed_settings, tasks_digest
from seasoned.runner.taskfile import Workload, load_workload
from seasoned.runner.taskfile.workload import prepared, repeated_tasks_notice, select

MAX_RUNS = 1000

_OF_EXECUTOR = {"model", "base_url", "context_window", "input_price", "output_price", "executor"}
_OF_ENVIRONMENT = {"env_options", "db", "labels", "json_schema"}
_BUDGETS = (
    *("attempts", "rollouts", "eval_rollouts", "max_steps", "max_reply_tokens", "tool_timeout"),
    *("max_episode_tokens", "max_episode_seconds", "memory_share", "concurrency", "max_lag"),
    *("success_threshold", "temperature", "sampling_temperature", "holdout"),
    *sorted(_OF_ENVIRONMENT),
)
# The held-out tasks that `eval_limit` chooses are part of a namespace's name themselves.
_NOT_IN_KEY = INCIDENTAL | {"api_key_env", "embed_api_key_env", "eval_limit"}


@dataclass(frozen=True)
class ArmRun:
    """One arm under one seed."""

    workload: Workload
    warmup: Workload | None
    ends: tuple[int, ...]
    """How many of the stream's tasks are done at each evaluation."""

    @property
    def settings(self) -> Settings:
        return self.workload.settings


@dataclass(frozen=True)
class Arm:
    name: str
    settings: Settings
    reference: str
    """The key of the arm with the same model and no memory, which may be this one."""
    runs: dict[int, ArmRun] = field(default_factory=dict)
    """By seed."""

    @property
    def any_run(self) -> ArmRun:
        """For what is the same under every seed."""
        return next(iter(self.runs.values()))

    @property
    def model(self) -> str:
        return self.settings.profile()["model"]


@dataclass(frozen=True)
class Comparison:
    settings: Settings
    seeds: tuple[int, ...]
    ends: tuple[int, ...]
    arms: dict[str, Arm]
    """By key. A reference comes before the arms that are measured against it."""
    notices: tuple[str, ...]

    def on_equal_terms(self, arm: Arm) -> bool:
        budgets = _other_budgets(arm, self.arms[arm.reference])
        return not (budgets or _judges_differ(self.arms.values()))

    def label(self, arm: Arm) -> str:
        several = len({each.model for each in self.arms.values()}) > 1
        return f"{arm.name} ({arm.model or 'default model'})" if several else arm.name

    async def prepared(self, prepare: Callable[[Workload], Awaitable[Workload]]) -> Self:
        """A copy whose workloads have been through `prepare`."""

        async def ready(run: ArmRun) -> ArmRun:
            warmup = run.warmup and await prepare(run.warmup)
            return ArmRun(await prepare(run.workload), warmup, run.ends)

        arms = {}
        for key, arm in self.arms.items():
            with _errors_about(f"Arm {arm.name!r}"):
                runs = {seed: await ready(run) for seed, run in arm.runs.items()}
            arms[key] = replace(arm, settings=runs[self.seeds[0]].settings, runs=runs)
        return replace(self, arms=arms)


def learns(settings: Settings) -> bool:
    return (settings.memory, settings.agent) != ("none", "react")


def make_comparison(source: str, settings: Settings, plan: ComparisonPlan) -> Comparison:
    """Read the task files, and refuse any arm that could not run."""
    if max(len(plan.arms), 1) * max(len(plan.models), 1) * len(plan.seeds) > MAX_RUNS:
        raise InputError(f"Arms times models times seeds is over the limit of {MAX_RUNS:,}.")
    stream = load_workload(source, _shared(settings, plan))
    if plan.rounds > (count := len(stream.tasks)):
        raise InputError(f"{plan.rounds:,} rounds need as many tasks, and there are {count:,}.")
    ends = tuple(count * number // plan.rounds for number in range(1, plan.rounds + 1))
    warmup = _load_warmup(plan, stream)
    drafts = _draft_arms(plan, stream)
    seeded = {
        seed: (_seeded(stream, seed), warmup and _seeded(warmup, seed)) for seed in plan.seeds
    }
    arms = {}
    for key, draft in drafts.items():
        with _errors_about(f"The warm-up of arm {draft.name!r}"):
            runs = {seed: _run(draft.settings, plan, ends, *seeded[seed]) for seed in plan.seeds}
        arms[key] = replace(draft, runs=runs)
    notices = _unequal(drafts)
    if repeated := max(workload.repeated() for workload, _ in seeded.values()):
        notices += (repeated_tasks_notice(repeated),)
    return Comparison(stream.settings, plan.seeds, ends, arms, notices)


def _shared(settings: Settings, plan: ComparisonPlan) -> Settings:
    """Unless attempts were set, every arm gets the most that any of the agents has by default."""
    agents = [str(arm.get("agent", settings.agent)) for arm in plan.arms.values()]
    given = "attempts" in settings.model_fields_set
    attempts = settings.attempts if given else max(Settings(agent=name).attempts for name in agents)
    # Lifts are measured against the reference arm, so the other arms need no holdout.
    holdout = settings.holdout if "holdout" in settings.model_fields_set else 0.0
    return settings.model_copy(update={"compare": {}, "attempts": attempts, "holdout": holdout})


def _draft_arms(plan: ComparisonPlan, stream: Workload) -> dict[str, Arm]:
    named: dict[str, Arm] = {}
    references: dict[str, tuple[str, Settings]] = {}
    for model in plan.models or [None]:
        for name, own in plan.arms.items():
            changes: Overrides = {"model": model, **own} if model else own
            bare: Overrides = {key: changes[key] for key in _OF_EXECUTOR.intersection(changes)}
            with _errors_about(f"Arm {name!r}"):
                settings = _checked(stream, changes)
                reference = override(stream.settings, bare | {"memory": "none", "agent": "react"})
            references.setdefault(_key(reference), (name, reference))
            twin = named.setdefault(_key(settings), Arm(name, settings, _key(reference)))
            if twin.name != name:
                raise InputError(f"Arms {twin.name!r} and {name!r} have the same settings.")
    labels = [(draft.name, draft.model) for draft in named.values()]
    if len(set(labels)) < len(labels):
        raise InputError("executor.model is set, so each of the models would run the same one.")
    drafts = {}
    for key, (first_arm, settings) in references.items():
        label = ("none", settings.profile()["model"])
        drafts[key] = Arm(f"none, for {first_arm}" if label in labels else "none", settings, key)
        labels.append(label)
        drafts |= {own: draft for own, draft in named.items() if draft.reference == key}
    return drafts


def _checked(stream: Workload, changes: Overrides) -> Settings:
    settings = override(stream.settings, changes)
    if _OF_ENVIRONMENT.intersection(changes):
        settings = prepared(plugins.environment_class(settings), stream.files, settings)
    plugins.make_memory(settings)
    plugins.make_agent(settings)
    return settings


def _load_warmup(plan: ComparisonPlan, stream: Workload) -> Workload | None:
    if plan.warmup is None:
        return None
    of_stream = ("eval", "eval_limit", "eval_split", "sheet", "eval_sheet")
    changes = dict.fromkeys(of_stream) | {"limit": plan.warmup.limit}
    warmup = load_workload(plan.warmup.file, stream.settings.model_copy(update=changes))
    measured = {task.fingerprint for file in stream.files for task in file.tasks.values()}
    for task in warmup.files[0].tasks.values():
        if task.fingerprint in measured or task.id in stream.files[0].tasks:
            raise InputError(
                f"{warmup.locate(task.id)}: this task or its id is also in the stream or held out, "
                "and a warm-up may have no task in common with them."
            )
    return warmup


def _seeded(workload: Workload, seed: int) -> Workload:
    settings = workload.settings.model_copy(update={"seed": seed})
    stream, *held_out = workload.files
    return replace(
        workload,
        settings=settings,
        tasks=select(stream, settings, settings.limit),
        eval_tasks=select(held_out[0], settings, settings.eval_limit) if held_out else (),
    )


def _run(
    settings: Settings,
    plan: ComparisonPlan,
    ends: tuple[int, ...],
    stream: Workload,
    warmup: Workload | None,
) -> ArmRun:
    settings = settings.model_copy(update={"seed": stream.settings.seed})
    if not learns(settings):  # Its results cannot change, so it is evaluated once.
        warmup, ends = None, ends[-1:]
    if warmup and plan.warmup:
        own = _checked(replace(warmup, settings=settings), plan.warmup.settings)
        warmup = replace(warmup, settings=own)
    name = digest(
        _key(settings),
        tasks_digest(stream.tasks),
        tasks_digest(stream.eval_tasks),
        list(ends),
        [_key(warmup.settings), tasks_digest(warmup.tasks)] if warmup else None,
    )

    def placed(workload: Workload, settings: Settings) -> Workload:
        namespace = f"{settings.namespace[:70]}-{name}"
        return replace(workload, settings=settings.model_copy(update={"namespace": namespace}))

    return ArmRun(placed(stream, settings), warmup and placed(warmup, warmup.settings), ends)


def _key(settings: Settings) -> str:
    """A digest that is equal for settings with equal results, however the models were named."""
    shared = changed_settings(settings, {*_NOT_IN_KEY, *ROLES, *Endpoint.model_fields})
    unused = {"judge", "" if settings.student.model else "student"}  # A judge is the service's.
    used = [settings.endpoint(role) for role in ROLES if role not in unused]
    return digest(shared, [changed_settings(endpoint, _NOT_IN_KEY) for endpoint in used])


def _unequal(drafts: dict[str, Arm]) -> tuple[str, ...]:
    notices = []
    for draft in drafts.values():
        reference = drafts[draft.reference]
        for name in _other_budgets(draft, reference):
            ours, theirs = getattr(draft.settings, name), getattr(reference.settings, name)
            notices.append(
                f"Unequal terms: {draft.name} has {name} {ours}, and {reference.name} has {theirs}."
            )
    if _judges_differ(drafts.values()):
        notices.append("Unequal terms: the arms have different judges. Set one summarizer.model.")
    return tuple(dict.fromkeys(notices))


def _other_budgets(arm: Arm, reference: Arm) -> list[str]:
    ours, theirs = arm.settings, reference.settings
    return [name for name in _BUDGETS if getattr(ours, name) != getattr(theirs, name)]


def _judges_differ(arms: Iterable[Arm]) -> bool:
    return len({_judge(arm.settings) for arm in arms if arm.settings.env == "rubric"}) > 1


def _judge(settings: Settings) -> tuple[str | None, str | None]:
    summarizer = settings.endpoint("summarizer")
    return summarizer.model, summarizer.base_url


@contextmanager
def _errors_about(part: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{part}: {error}") from error
