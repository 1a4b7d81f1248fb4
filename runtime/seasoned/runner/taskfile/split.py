"""Holds out part of one file, for `eval_split`."""

import hashlib
import re
import unicodedata
from dataclasses import replace

from seasoned.core.errors import InputError
from seasoned.core.records import Task
from seasoned.runner.on_disk import DiskDict
from seasoned.runner.taskfile.tasks import TaskFile

_WORDS = re.compile(r"\w+")


def split(file: TaskFile, share: float) -> tuple[TaskFile, TaskFile]:
    """The stream and the held-out tasks.

    A task's side follows from its input's words alone. So duplicates fall together, and no seed,
    order or further row moves a task that memory has seen into the held-out part.
    """
    stream, held_out = DiskDict[Task](), DiskDict[Task]()
    for id, task in file.tasks.items():
        (held_out if _position(task.input) < share else stream)[id] = task
    if not (stream and held_out):
        raise InputError(
            f"{file.source.name}: --eval-split {share:g} holds out {'all' if held_out else 'none'} "
            f"of its {len(file.tasks):,} tasks, since too few have different inputs. Add tasks, or "
            "change the share."
        )
    return replace(file, tasks=stream), replace(file, tasks=held_out)


def _position(text: str) -> float:
    """Uniform in [0, 1). Saved runs depend on it, so it must not change."""
    words = _WORDS.findall(unicodedata.normalize("NFKC", text).casefold())
    name = hashlib.sha256((" ".join(words) or text.strip()).encode()).digest()
    return int.from_bytes(name[:6]) / 2**48
