"""Turns a file's rows into tasks."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from pydantic import JsonValue, ValidationError

from seasoned.core.errors import InputError
from seasoned.core.protocols import Environment
from seasoned.core.records import Task
from seasoned.core.redaction import Redactor
from seasoned.core.settings import Settings
from seasoned.runner.on_disk import DiskDict
from seasoned.runner.taskfile.alternatives import HINT, as_list, lists_alternatives
from seasoned.runner.taskfile.cell_types import typed_cells
from seasoned.runner.taskfile.chat import as_messages, read_chat
from seasoned.runner.taskfile.columns import find_column, listed, respelt
from seasoned.runner.taskfile.field_columns import FieldColumns
from seasoned.runner.taskfile.json_rows import json_object
from seasoned.runner.taskfile.rows import read_rows
from seasoned.runner.taskfile.source import MAX_TASKS, LineError, Row, Source
from seasoned_client.schemas.fields import MAX_ID_CHARACTERS, WrittenFloat

_TOTALS = re.compile(r"(grand |sub-?)?totals?:?", re.IGNORECASE)
_canonical = json.JSONEncoder(sort_keys=True, default=repr).encode

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskFile:
    source: Source
    tasks: DiskDict[Task] = field(default_factory=DiskDict)
    """By id, in the file's order."""
    lines: DiskDict[int] = field(default_factory=DiskDict)
    rows: DiskDict[Row] = field(default_factory=DiskDict)
    """As they were read, for a caller's own scorer."""
    former_ids: DiskDict[str] = field(default_factory=DiskDict)
    """Where it differs, the id that the first release made, from cells without their types."""

    def locate(self, task_id: str) -> str:
        return self.source.locate(self.lines[task_id])

    def under_former_ids(self) -> Self:
        """For resuming what the first release began."""
        if not self.former_ids:
            return self
        former = type(self)(self.source)
        for id, task in self.tasks.items():
            old = self.former_ids.get(id, id)
            former.tasks[old] = task.model_copy(update={"id": old})
            former.lines[old] = self.lines[id]
            if id in self.rows:
                former.rows[old] = self.rows[id]
        return former


def read_tasks(
    source: Source, settings: Settings, environment: type[Environment], own_scorer: bool = False
) -> TaskFile:
    """A caller's `own_scorer` gets the rows as they are, and may read any of their columns."""
    reads_expected = environment.reads_expected and not own_scorer
    try:
        with source.open(settings.encoding) as content:
            source, rows = read_rows(source, content, settings)
            file = TaskFile(source)
            reader = TaskReader(file, settings, environment, reads_expected)
            for number, (line, row) in enumerate(rows, start=1):
                if number > MAX_TASKS:
                    raise LineError(line, f"the file is over the limit of {MAX_TASKS:,} tasks")
                try:
                    task = reader.add(row, line)
                except ValidationError as error:
                    cause = "the environment made a column that is not JSON"
                    raise LineError(line, cause) from error
                except ValueError as error:
                    raise LineError(line, str(error)) from error
                if own_scorer:
                    file.rows.add(task.id, row)
        return reader.finish()
    except LineError as error:
        raise InputError(f"{source.locate(error.line)}: {error.cause}.") from error


class TaskReader:
    """Raises ValueError with the cause for a row that is no task."""

    def __init__(
        self,
        file: TaskFile,
        settings: Settings,
        environment: type[Environment],
        reads_expected: bool,
        occurrence: Callable[[str], int] | None = None,
    ) -> None:
        """`occurrence` counts equal rows, for a caller that does not keep the count in memory."""
        self._reads_expected = reads_expected
        self._occurrence, self._typed_occurrence = occurrence or _counter(), _counter()
        self._alternatives = lists_alternatives(settings)
        self._ideal_lists = settings.alternatives is not False
        self._hints = reads_expected and settings.alternatives is None
        self._file, self._environment = file, environment
        self._input, self._expected = settings.input_field, settings.expected_field
        self._known = ("id", "metadata", self._input, self._expected)
        self._fields = FieldColumns(settings) if environment.reads_field_columns else None
        self._redact = Redactor(settings) if settings.redact else None
        self._columns: dict[str, None] = {}
        self._beside_answers: set[str] = set()
        self._without_answers: dict[str, int] = {}
        """By column: the first line that has it, but has no column for the answer."""

    def add(self, row: Row, line: int) -> Task:
        if not (task := self._read(row, line)).id:
            former = _made_id(task, task.data, self._occurrence)
            id = _made_id(task, typed_cells(task.data), self._typed_occurrence)
            task = task.model_copy(update={"id": id})
            if former != id:
                self._file.former_ids[id] = former
        task = self._redact(task) if self._redact else task
        if self._file.tasks.add(task.id, task):
            self._file.lines[task.id] = line
        elif self._file.tasks[task.id].fingerprint != task.fingerprint:
            place = f"{self._file.source.unit} {self._file.lines[task.id]}"
            raise ValueError(f"the id {task.id!r} already names a different task, on {place}")
        return task

    def finish(self) -> TaskFile:
        if not self._file.tasks:
            raise InputError(f"{self._file.source.name}: there are no tasks in it.")
        if self._fields:
            self._fields.check(self._file.lines.listed()[0])
        # Tasks need no expected answer, but one that sits in another column must not go unnoticed.
        overlooked = self._reads_expected and any(
            column not in self._known for column in self._columns
        )
        if self._expected not in self._columns and (overlooked or self._expected != "expected"):
            raise LineError(
                self._file.lines.listed()[0],
                f"there is no column {self._expected!r} (found {listed(self._columns)}); "
                "name the column of right answers with --expected-field",
            )
        for column, line in self._without_answers.items():
            if overlooked and column not in self._beside_answers:
                raise LineError(
                    line,
                    f"this row has {column!r} where others have {self._expected!r}; rename it, or "
                    f"add an empty {self._expected!r} to run the task unscored",
                )
        last = self._file.tasks.listed()[-1]
        if _TOTALS.fullmatch(last.input):
            place = self._file.locate(last.id)
            log.warning("%s: this is read as a task. If it is a row of totals, delete it.", place)
        return self._file

    def task(self, row: Row, line: int) -> Task:
        """For an import, which keeps the former ids so that it can be repeated."""
        task = self._read(row, line)
        id = task.id or _made_id(task, task.data, self._occurrence)
        return task.model_copy(update={"id": id})

    def _read(self, row: Row, line: int) -> Task:
        """Its id is empty if the row gives none."""
        row = respelt(row, self._known)
        adapted = self._adapt(row)
        # A column that the user named counts even if the environment drops it.
        columns = {name: row[name] for name in self._known if name in row} | adapted
        data = {name: value for name, value in adapted.items() if name not in self._known}
        instructions, alternatives = self._unfold_chat(columns, data)
        if self._fields and (fields := self._fields.gather(columns, data)) is not None:
            columns[self._expected], data = fields or None, {}
        self._columns.update(dict.fromkeys(columns))
        if self._input not in columns:
            raise ValueError(
                f"there is no column {self._input!r} (found {listed(row)}); "
                "name the column of tasks with --input-field"
            )
        text, answers = (
            _text(columns[self._input]),
            self._answers(columns.get(self._expected), line, alternatives),
        )
        if not text.strip():
            raise ValueError(f"the column {self._input!r} is empty")
        answer, others = next(iter(answers), None), tuple(answers[1:])
        metadata = _metadata(columns.get("metadata"))
        if self._expected in columns:
            self._beside_answers.update(data)
        else:
            for column in data:
                self._without_answers.setdefault(column, line)
        return Task(
            id=_given_id(columns.get("id")),
            input=text,
            instructions=instructions,
            expected=answer,
            alternatives=others,
            metadata=metadata,
            data=data,
        )

    def _unfold_chat(self, columns: Row, data: Row) -> tuple[str, bool]:
        """Replace a list of messages in the row with the input and answer that it holds.

        Returns its system prompt, and whether a list of answers means any one of them.
        """
        column = self._input
        if column == "input" and columns.get(column) in (None, ""):
            column = find_column(data, "messages") or column
        if (messages := as_messages(columns.get(column))) is None:
            if self._input not in columns and column in columns:
                raise ValueError(f"the column {column!r} holds no list of chat messages")
            return "", self._alternatives
        chat, alternatives = read_chat(messages, column), self._alternatives
        del columns[column]
        data.pop(column, None)
        columns[self._input] = chat.input
        ideal = find_column(data, "ideal")
        if ideal and self._expected == "expected" and "expected" not in columns:
            columns["expected"], alternatives = data.pop(ideal), self._ideal_lists
        if chat.reply is not None and columns.get(self._expected) in (None, ""):
            columns[self._expected], alternatives = chat.reply, False
        return chat.instructions, alternatives

    def _answers(self, value: JsonValue, line: int, alternatives: bool) -> list[str]:
        items = as_list(value) if alternatives or self._hints else None
        if items and not alternatives and all(isinstance(each, str) for each in items):
            log.warning("%s: %s.", self._file.source.locate(line), HINT)
            self._hints = False
        texts = map(_text, items if alternatives and items is not None else [value])
        return list(dict.fromkeys(text for text in texts if text.strip()))

    def _adapt(self, row: Row) -> Row:
        try:
            return dict(self._environment.adapt(row))
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        except KeyError as error:
            raise ValueError(
                f"the environment needs a column {error} (found {listed(row)})"
            ) from error
        except Exception as error:
            raise ValueError(f"the environment cannot read this row ({error!r})") from error


def _made_id(task: Task, data: Row, occurrence: Callable[[str], int]) -> str:
    """Saved runs resume by these ids, so the way that they are made must not change."""
    asked = (task.instructions, task.input) if task.instructions else task.input
    content = (asked, task.expected, task.metadata, data, *task.alternatives)
    name = hashlib.sha256(_canonical(content).encode()).hexdigest()[:16]
    return f"{name}-{occurrence(name)}"


def _counter() -> Callable[[str], int]:
    seen = DiskDict[int]()

    def count(name: str) -> int:
        if seen.add(name, 1):
            return 1
        seen[name] = times = seen[name] + 1
        return times

    return count


def _text(value: JsonValue) -> str:
    if value is None:
        return ""
    if isinstance(value, WrittenFloat):
        return value.written
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _given_id(value: JsonValue) -> str:
    given = _text(value).strip()
    if len(given) > MAX_ID_CHARACTERS or not given.isprintable():
        raise ValueError(f"an id must be at most {MAX_ID_CHARACTERS} printable characters")
    # A data frame writes 7 as 7.0 once its column has a gap.
    return given.removesuffix(".0") if isinstance(value, float) else given


def _metadata(value: JsonValue) -> dict[str, str]:
    if value is None or value == "":
        return {}
    found = json_object(value) if isinstance(value, str) else value
    if not isinstance(found, Mapping):
        raise ValueError('the metadata must be a JSON object, such as {"team": "billing"}')
    return {key: _text(item) for key, item in found.items() if item is not None}
