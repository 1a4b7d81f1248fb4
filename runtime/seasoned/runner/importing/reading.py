"""A file to import, in batches. Each bad record is reported, and the others go on."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from seasoned.core.errors import InputError
from seasoned.core.logs import Progress
from seasoned.core.plugins import environment_named
from seasoned.core.settings import Settings
from seasoned.runner.importing.formats import cause_of, convert
from seasoned.runner.importing.schemas import Batch, Closing, Exported, ForeignLesson, Opening
from seasoned.runner.importing.spool import Spool, open_spool
from seasoned.runner.taskfile.rows import NumberedRows, read_rows
from seasoned.runner.taskfile.source import LineError, Packed, Source
from seasoned.runner.taskfile.tasks import TaskFile, TaskReader

Part = TypeVar("Part", bound=BaseModel)
Reject = Callable[[str], None]

_BATCH_RECORDS = 500
_BATCH_CHARACTERS = 2_000_000
_OURS = re.compile(rb'\s*\{\s*"seasoned_export"')


def read_batches(
    source: Source, settings: Settings, reject: Reject, reward: float | None = None
) -> Iterator[Batch]:
    """`reject` gets each bad record's place and cause. `reward` is for runs that have none."""

    def reject_line(line: int, cause: str) -> None:
        reject(f"{source.locate(line)}: {cause}.")

    try:
        if _is_export(path := Path(source.path)):  # It may be past the limit for other files.
            with path.open("rb") as lines:
                yield from _exported(lines, reject_line)
            return
        with source.open(settings.encoding) as content, open_spool() as spool:
            start = ""
            if not isinstance(content, Packed):
                start = content.read(100)
                content.seek(0)
                if _OURS.match(start.encode()):
                    yield from _exported(map(str.encode, content), reject_line)
                    return
            source, rows = read_rows(source, content, settings, partial(_set_aside, spool))
            total = _read(source, rows, settings, reward, spool, start.lstrip().startswith("["))
            yield from _spooled(spool, total, reject_line)
    except LineError as error:
        raise InputError(f"{source.locate(error.line)}: {error.cause}.") from error


def _is_export(path: Path) -> bool:
    with suppress(OSError):  # `Source` says what is wrong.
        if path.is_file():
            with path.open("rb") as file:
                return bool(_OURS.match(file.read(100).removeprefix(codecs.BOM_UTF8)))
    return False


def _set_aside(spool: Spool, problem: LineError) -> None:
    spool.add("rejected", (problem.line, problem.cause))


def _read(
    source: Source,
    rows: NumberedRows,
    settings: Settings,
    reward: float | None,
    spool: Spool,
    in_array: bool,
) -> int:
    """Put another program's records in the spool, and return how many are good."""
    file, environment = TaskFile(source), environment_named(settings)
    reader = TaskReader(file, settings, environment, environment.reads_expected, spool.occurrence)
    good = 0
    for number, (line, row) in enumerate(rows, 1):
        try:
            records = convert(row, line, reader, reward)
        except ValueError as error:
            which = f"record {number}: " if in_array else ""
            _set_aside(spool, LineError(line, which + cause_of(error)))
            continue
        good += len(records)
        for record in records:
            if isinstance(record, ForeignLesson):
                spool.add("lesson", record)
            else:  # Each label is a case of its own, and a later one replaces an earlier.
                spool.add("run", record, None if record.reward is None else record.task)
    if not (good or any(spool.groups("rejected", 0))):
        raise InputError(f"{source.name}: there are no records in it.")
    return good


def _spooled(spool: Spool, total: int, reject: Callable[[int, str], None]) -> Iterator[Batch]:
    for [(line, cause)] in spool.groups("rejected", 0):
        reject(line, cause)
    progress = Progress("Importing", "records", total)
    for groups in _packed(spool.groups("run", 2 * _BATCH_CHARACTERS)):
        yield Batch(tasks=groups)
        progress.advance(sum(map(len, groups)))
    for groups in _packed(spool.groups("lesson", 0)):
        yield Batch(lessons=[lesson for [lesson] in groups])
        progress.advance(len(groups))


def _exported(lines: Iterable[bytes], reject: Callable[[int, str], None]) -> Iterator[Batch]:
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    first, line = next(numbered)
    try:
        opening = Opening.model_validate_json(line.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise LineError(first, cause_of(error)) from None
    yield Batch(opening=opening)

    def groups() -> Iterator[list[Exported]]:
        group: list[Exported] = []
        closing, count, number = None, 0, first
        for number, line in numbered:
            try:
                if line.lstrip(b" \t{").startswith(b'"end"'):
                    closing = Closing.model_validate_json(line)
                    continue
                count += 1
                record = Exported.model_validate_json(line)
            except ValueError as error:
                reject(number, cause_of(error))
                continue
            if group and group[0].born != record.born:
                yield group
                group = []
            group.append(record)
        yield group
        if closing is None:
            reject(number, "the export ends here without its closing line, so it was cut short")
        elif closing.records != count:
            reject(number, f"the export had {closing.records:,} records, and {count:,} are left")

    progress = Progress("Importing", "records")
    for packed in _packed(groups()):
        yield Batch(exported=[record for group in packed for record in group])
        progress.advance(sum(map(len, packed)))


def _packed(groups: Iterable[Sequence[Part]]) -> Iterator[list[list[Part]]]:
    """A group stays together unless it is too large for one batch."""
    batch: list[list[Part]] = []
    records = characters = 0
    for group in groups:
        sizes = [len(part.model_dump_json(exclude_defaults=True)) for part in group]
        for index, (part, size) in enumerate(zip(group, sizes, strict=True)):
            more, longer = (1, size) if index else (len(group), sum(sizes))
            if batch and (
                records + more > _BATCH_RECORDS or characters + longer > _BATCH_CHARACTERS
            ):
                yield batch
                batch, records, characters = [], 0, 0
            if not (index and batch):
                batch.append([])
            batch[-1].append(part)
            records, characters = records + 1, characters + size
    if batch:
        yield batch
