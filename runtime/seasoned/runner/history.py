"""Which run a command belongs to, and the record of that run.

Several commands may work on one run, with other runs between them. Each adds its own time and model
use to the record when it ends.
"""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from seasoned.core.documents import EnvironmentSettings, Evaluation, Manifest, Promise
from seasoned.core.errors import SeasonedError
from seasoned.core.plugins import AGENTS, ENVIRONMENTS, MEMORIES, holdout_share, uses_memory
from seasoned.core.records import Record, Status
from seasoned.core.redaction import Redactor, redact
from seasoned.core.settings import Settings
from seasoned.core.text import clip
from seasoned.experience.resources import Resources
from seasoned.models.metering import Tally, combine, since
from seasoned.runner.feeder import known_statuses
from seasoned.runner.standing import Standing
from seasoned.runner.taskfile import Workload
from seasoned.storage.runs import STANDING, Runs, ids_digest
from seasoned_client.errors import hide_passwords

EVALUATIONS_WITH_EPISODES = 5
"""Older evaluations keep their results, and lose their episodes."""

_DONE = ("succeeded", "failed", "unscored")
_NOT_RECORDED = {"home", "namespace", "labels", "json_schema", "extra_body", "vllm", "service"}


def count_done(statuses: Mapping[str, Status]) -> int:
    """How many of the tasks no rerun would do again."""
    return sum(status in _DONE for status in statuses.values())


class History:
    """Use it under the namespace's run lock."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._ledger = resources, resources.ledger
        self._settings, self._namespace = resources.settings, resources.settings.namespace
        self.runs = Runs(self._ledger, self._namespace)

    async def close_abandoned(self) -> None:
        """Close a run that was killed, or stored in format 1, before another adds to its cost."""
        if (run := await self.runs.latest()) and run.is_open:
            state = "killed" if run.state == "running" else run.state
            await self.close(run.model_copy(update={"state": state}))

    async def resumed_by(self, workload: Workload, known: Mapping[str, Status]) -> Manifest | None:
        """The run of the same tasks, or else of the same file if none that it did was taken out."""
        same_tasks, entries = ids_digest(workload.task_ids), (await self.runs.entries())[::-1]
        for entry in entries:
            if entry.tasks == same_tasks:
                return await self.runs.read(entry.number)
        for entry in entries if known else ():
            if Path(entry.file) == Path(workload.source):
                run, ids = await self.runs.read(entry.number), set(workload.task_ids)
                missing = [id for id in run.task_ids if id not in ids]
                overlaps = len(missing) < len(run.task_ids)
                if overlaps and not await self._done(self._namespace, missing):
                    return run
        return None

    async def superseded(self, run: Manifest) -> bool:
        """Whether another run has changed memory since this one ended."""
        others = (entry for entry in await self.runs.entries() if entry.number != run.number)
        return any(entry.position > run.position for entry in others)

    async def is_complete(self, evaluation: Evaluation) -> bool:
        queues = evaluation.queues if self._settings.eval_baseline else [evaluation.memory_lane]
        ids = evaluation.task_ids
        return all([await self._done(queue, ids) == len(ids) for queue in queues])

    async def open(
        self,
        workload: Workload,
        known: Mapping[str, Status],
        resumed: Manifest | None,
        opening_usage: Tally,
        generated: bool,
    ) -> Manifest:
        settings, ids = self._settings, workload.task_ids
        run = Manifest(
            number=max((entry.number for entry in await self.runs.entries()), default=0) + 1,
            state="running",
            started=time.time(),
            file=workload.source,
            generated=generated,
            task_ids=ids,
            inherited=count_done(known),
            held_out_tasks=len(workload.eval_tasks),
            inputs=_inputs(workload.source, settings, resumed.inputs if resumed else ()),
            profile=settings.profile(),
            settings=_recorded_settings(settings),
            environment=EnvironmentSettings(
                db=str(settings.absolute_db) if settings.db else None,
                labels=Redactor(settings)(settings.labels),
                json_schema=settings.json_schema,
                env_options=settings.env_options if settings.env in ENVIRONMENTS else {},
            ),
            success_threshold=settings.success_threshold,
            attempts=settings.attempts,
            holdout=holdout_share(settings),
            seed=settings.seed,
            used_memory=uses_memory(settings),
            prices=settings.prices(),
            promise=Promise.of(settings),
            opening_usage=opening_usage,
        )
        if resumed:
            carried = ["number", "started", "inherited", "usage", "seconds"]
            if not workload.eval_tasks:
                carried += ["evaluation", "erased"]
            # The learning curve follows the order in which the tasks were first given.
            ids = tuple(dict.fromkeys([*(id for id in resumed.task_ids if id in known), *ids]))
            kept = {name: getattr(resumed, name) for name in carried}
            run = run.model_copy(update=kept | {"task_ids": ids})
        await self.runs.save(run)
        return run

    async def close(self, run: Manifest) -> Manifest:
        used = since(await self._ledger.charge(self._namespace, {}), run.opening_usage or {})
        position, standing = await self._ledger.head(self._namespace), ""
        changes = {"usage": combine(run.usage, used), "opening_usage": None, "position": position}
        with suppress(SeasonedError):  # The store may be down, and the cost must still be recorded.
            now = await Standing.now(self._ledger, self._resources.experience, run)
            standing = now.model_dump_json()
        await self.runs.put_part(run.number, STANDING, standing)
        await self.runs.save(run := run.model_copy(update=changes))
        return run

    async def tidy_evaluations(self) -> None:
        """Drop the evaluations that no run has, and the episodes of the older ones."""
        evaluated = [entry.queues for entry in await self.runs.entries() if entry.queues]
        kept = {queue for queues in evaluated for queue in queues}
        whole = {queue for queues in evaluated[-EVALUATIONS_WITH_EPISODES:] for queue in queues}
        for queue in await self._ledger.queues():
            if not queue.startswith(f"{self._namespace}/eval/") or queue in whole:
                continue
            if queue not in kept:
                await self._ledger.drop(queue)
            elif fence := await self._ledger.lead(queue, "run", self._settings.lease_seconds):
                await self._ledger.trim(queue, fence, await self._ledger.head(queue))

    async def _done(self, queue: str, ids: Sequence[str]) -> int:
        return count_done(await known_statuses(self._ledger, queue, ids))


def _inputs(source: str, settings: Settings, earlier: Sequence[str]) -> tuple[str, ...]:
    paths = (None if source == "-" else Path(source), settings.eval, settings.db_file)
    inputs = {str(path.absolute()) for path in paths if path}
    inputs |= {os.path.relpath(path, settings.home) for path in inputs}
    return tuple(sorted(inputs.union(earlier)))


def _recorded_settings(settings: Settings) -> dict[str, str]:
    """Those that differ from their defaults. URLs and a plug-in's options may hold keys."""
    built_in = {"env": ENVIRONMENTS, "agent": AGENTS, "memory": MEMORIES}
    left_out = _NOT_RECORDED | {
        f"{kind}_options"
        for kind, names in built_in.items()
        if getattr(settings, kind) not in names
    }

    def changed(record: Record, prefix: str) -> Iterator[tuple[str, str]]:
        for name, field in type(record).model_fields.items():
            value = getattr(record, name)
            if name in left_out or not field.repr or value == field.default:
                continue
            if isinstance(value, Record):
                yield from changed(value, f"{prefix}{name}.")
            else:
                text = (", ".join(value) or "none") if isinstance(value, tuple) else str(value)
                yield prefix + name, clip(hide_passwords(redact(text, settings)), 300)

    return dict(changed(settings, ""))
