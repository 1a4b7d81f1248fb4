"""A namespace's runs: a document for each, and an index of them.

Only the holder of the namespace's run lock writes the index.
"""

from collections.abc import Collection, Iterable
from typing import Self

from seasoned.core.documents import MANIFEST, RUNS, Manifest
from seasoned.core.errors import InputError
from seasoned.core.records import Record, digest_of_many
from seasoned.storage.ledger.base import KeyValue

RUNS_KEPT = 100
STANDING, FIGURES = "standing", "figures"
"""Further documents of a run: the namespace as it left it, and its line in the list of runs."""


class RunEntry(Record):
    """Enough of a run to find it again without reading its tasks' ids."""

    number: int
    file: str
    tasks: str
    """The `ids_digest` of its stream."""
    position: int
    queues: tuple[str, ...]
    """Those of its evaluation."""

    @classmethod
    def of(cls, run: Manifest) -> Self:
        return cls(
            number=run.number,
            file=run.file,
            tasks=ids_digest(run.task_ids),
            position=run.position,
            queues=run.evaluation.queues if run.evaluation else (),
        )


class _Index(Record):
    entries: tuple[RunEntry, ...] = ()
    """In the order in which their commands were last given."""


def ids_digest(ids: Iterable[str]) -> str:
    """The same in any order."""
    return digest_of_many(sorted(ids))


class Runs:
    def __init__(self, ledger: KeyValue, namespace: str) -> None:
        self._ledger, self._namespace = ledger, namespace

    async def entries(self) -> tuple[RunEntry, ...]:
        """The latest run comes last."""
        if index := await self._document(RUNS):
            return _Index.model_validate_json(index).entries
        only = await self._find(1)
        return (RunEntry.of(only),) if only else ()

    async def latest(self) -> Manifest | None:
        entries = await self.entries()
        return await self._find(entries[-1].number) if entries else None

    async def read(self, number: int | None = None) -> Manifest:
        """By default the latest. Raises InputError if there is no such run."""
        numbers = [entry.number for entry in await self.entries()]
        if not numbers:
            raise InputError(
                f"Namespace {self._namespace!r} has had no run yet: start one with "
                "`seasoned run TASKS`, or check --home and --namespace."
            )
        number = numbers[-1] if number is None else number
        if number not in numbers or (run := await self._find(number)) is None:
            raise InputError(
                f"Namespace {self._namespace!r} has no run {number}: "
                "`seasoned report --list` shows its runs."
            )
        return run

    async def save(self, run: Manifest) -> None:
        """Store it as the latest run, and drop the oldest beyond RUNS_KEPT."""
        others = [entry for entry in await self.entries() if entry.number != run.number]
        entries = (*others, RunEntry.of(run))
        await self._rewrite(run)
        await self._put(RUNS, _Index(entries=entries[-RUNS_KEPT:]).model_dump_json())
        for entry in entries[:-RUNS_KEPT]:
            for part in ("", STANDING, FIGURES):
                await self.put_part(entry.number, part, "")

    async def erase_evaluations(self, queues: Collection[str]) -> None:
        """Take the evaluations that these queues hold out of their runs."""
        for entry in await self.entries():
            if any(queue in queues for queue in entry.queues):
                run = await self.read(entry.number)
                await self._rewrite(run.model_copy(update={"evaluation": None, "erased": True}))

    async def part(self, number: int, part: str) -> str | None:
        return await self._document(_name(number, part))

    async def put_part(self, number: int, part: str, body: str) -> None:
        await self._put(_name(number, part), body)

    async def _rewrite(self, run: Manifest) -> None:
        await self.put_part(run.number, FIGURES, "")
        await self.put_part(run.number, "", run.model_dump_json())

    async def _find(self, number: int) -> Manifest | None:
        body = await self.part(number, "")
        if not body and number == 1:
            body = await self._document(MANIFEST)
        return Manifest.model_validate_json(body) if body else None

    async def _document(self, name: str) -> str | None:
        return (await self._ledger.documents(self._namespace, [name])).get(name)

    async def _put(self, name: str, body: str) -> None:
        await self._ledger.put_document(self._namespace, name, body)


def _name(number: int, part: str) -> str:
    return f"{RUNS}/{number}/{part}".rstrip("/")
