"""What one run works through: its stream and its held-out tasks."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from seasoned.core.errors import InputError, TaskError
from seasoned.core.plugins import ENVIRONMENTS, environment_class
from seasoned.core.protocols import Environment
from seasoned.core.records import Task
from seasoned.core.settings import Settings
from seasoned.runner.on_disk import Joined
from seasoned.runner.taskfile.source import Source
from seasoned.runner.taskfile.split import split
from seasoned.runner.taskfile.tasks import TaskFile, read_tasks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workload:
    settings: Settings
    """As the environment's `prepare` left them."""
    tasks: Sequence[Task]
    eval_tasks: Sequence[Task] = ()
    """A file's tasks stay on disk, so go through them without keeping them."""
    files: tuple[TaskFile, ...] = field(default=(), repr=False, compare=False)
    """The stream's, then the held-out tasks'."""

    @cached_property
    def task_ids(self) -> tuple[str, ...]:
        return tuple(task.id for task in self.tasks)

    @property
    def by_id(self) -> Mapping[str, Task]:
        """The stream's tasks, and any that a limit left out."""
        return self.files[0].tasks if self.files else {task.id: task for task in self.tasks}

    @property
    def source(self) -> str:
        """The stream's file, as the user named it."""
        return str(self.files[0].source.path) if self.files else "tasks"

    @property
    def eval_source(self) -> str:
        """Where the held-out tasks are from, for a report."""
        name = self.files[1].source.name if self.files else str(self.settings.eval)
        return f"{name} (its held-out part)" if self.settings.eval_split else name

    def repeated(self) -> int:
        """How many held-out tasks are in the stream too, whatever their ids."""
        held_out = Counter(task.fingerprint for task in self.eval_tasks)
        return sum(held_out.pop(task.fingerprint, 0) for task in self.tasks)

    def under_former_ids(self) -> Self:
        """Ids also decide a shuffled order, and so which tasks a limit takes."""
        stream, *held_out = files = tuple(file.under_former_ids() for file in self.files)
        return replace(
            self,
            tasks=select(stream, self.settings, len(self.tasks)),
            eval_tasks=select(held_out[0], self.settings, len(self.eval_tasks)) if held_out else (),
            files=files,
        )

    def locate(self, task_id: str, *, held_out: bool = False) -> str:
        """The task's file and line. `held_out` says which is meant if both files use the id."""
        for file in reversed(self.files) if held_out else self.files:
            if task_id in file.tasks:
                return file.locate(task_id)
        return f"Task {task_id!r}"


def load_workload(
    source: str | Path | Source,
    settings: Settings,
    eval_source: Source | None = None,
    own_scorer: bool = False,
) -> Workload:
    """Read and check the tasks. `eval_source` defaults to `settings.eval`. `-` is stdin."""
    environment = environment_class(settings)
    if settings.eval and settings.eval_split:
        raise InputError("Give either --eval or --eval-split: each chooses the held-out tasks.")
    if settings.eval_limit and not (settings.eval or settings.eval_split):
        raise InputError(
            "--eval-limit needs a file of held-out tasks: give it with --eval, or use --eval-split."
        )
    if settings.eval_sheet and not settings.eval:
        raise InputError("--eval-sheet needs a workbook of held-out tasks: give it with --eval.")
    if settings.db and settings.env in ENVIRONMENTS.keys() - {"sql"}:
        raise InputError(f"The {settings.env} environment uses no --db: add --env sql.")

    def read(given: str | Path | Source, sheet: str | None) -> TaskFile:
        file = given if isinstance(given, Source) else Source(given)
        own = settings.model_copy(update={"sheet": sheet})
        return read_tasks(file, own, environment, own_scorer)

    files: tuple[TaskFile, ...] = (read(source, settings.sheet),)
    if settings.eval:
        files += (read(eval_source or settings.eval, settings.eval_sheet),)
    elif settings.eval_split:
        files = split(files[0], settings.eval_split)
    # Before the limits, so that what `prepare` derives, such as labels, is the same under any.
    try:
        settings = prepared(environment, files, settings)
    except TaskError as error:
        for file in files:
            if file.tasks.get(error.task.id) == error.task:
                raise InputError(f"{file.locate(error.task.id)}: {error.cause}.") from error
        raise
    stream, *held_out = files
    return Workload(
        settings=settings,
        tasks=select(stream, settings, settings.limit),
        eval_tasks=select(held_out[0], settings, settings.eval_limit) if held_out else (),
        files=files,
    )


def prepared(
    environment: type[Environment], files: Sequence[TaskFile], settings: Settings
) -> Settings:
    """The settings with what the environment makes of the tasks. The stream's file comes first."""
    settings = environment.infer(files[0].tasks.listed(), settings)
    return environment.prepare(Joined(file.tasks.listed() for file in files), settings)


def read_stream(source: str, settings: Settings, environment: type[Environment]) -> TaskFile:
    """For a command that does not run the tasks, and so does not need such settings as `db`."""
    file = read_tasks(Source(source), settings, environment)
    if settings.eval_split:
        file, held_out = split(file, settings.eval_split)
        log.warning("Leaving out the %d tasks that eval_split holds out.", len(held_out.tasks))
    return file


def read_selected(
    source: str, settings: Settings, environment: type[Environment]
) -> Sequence[Task]:
    return select(read_stream(source, settings, environment), settings, settings.limit)


def select(file: TaskFile, settings: Settings, limit: int | None) -> Sequence[Task]:
    def rank(id: str) -> bytes:
        """Ranking by a hash keeps the tasks' order when the file is reordered or grows."""
        return hashlib.sha256(f"{settings.seed}:{id}".encode()).digest()

    return file.tasks.listed(rank if settings.shuffle else None)[:limit]


def repeated_tasks_notice(tasks: int) -> str:
    return (
        f"The stream also holds {tasks:,} of the held-out tasks, so memory may simply have "
        "recalled their answers."
    )
