"""What an environment says of a task that it cannot run."""

from seasoned.errors import InputError
from seasoned.records import Task


class TaskError(InputError):
    """Raised by `prepare`. It keeps the task, so that a file's reader can name the line."""

    def __init__(self, task: Task, cause: str) -> None:
        super().__init__(task, cause)
        self.task, self.cause = task, cause

    def __str__(self) -> str:
        return f"Task {self.task.id!r}: {self.cause}."
