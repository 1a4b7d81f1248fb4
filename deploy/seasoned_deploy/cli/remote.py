"""`seasoned submit`, `status`, `results` and `mcp`, which talk to a running service."""

import asyncio
import json as json_format
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seasoned.core.errors import InputError
from seasoned.core.records import Result
from seasoned.core.settings import Settings
from seasoned_deploy.cli import flags, output

if TYPE_CHECKING:
    from seasoned.client import Client, NewTask, TaskState
    from seasoned.client.commands import CommandClient
    from seasoned.runner.taskfile.tasks import TaskFile


@flags.with_settings(flags.SERVICE, {"env": flags.SERVICE_ENV}, flags.COLUMNS, flags.SELECTION)
def submit(
    settings: Settings,
    config: Path | None,
    tasks: flags.Tasks,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until all have finished.")] = False,
    out: flags.Out = None,
    dry_run: flags.DryRun = False,
    json: flags.Json = False,
) -> None:
    """Send a file of tasks to the service. Sending it again runs nothing twice."""
    file = _read(tasks, settings)
    output.check_out(out, settings, [Path("/dev/stdin" if tasks == "-" else tasks), config])
    if dry_run:
        output.print_tasks(_selected(file, settings))
        return
    with connect(settings, patient=True) as client:
        file = _as_begun(client, file, settings)
        # This raises whatever the service would refuse, before any task is sent.
        for _ in _selected(file, settings):
            pass
        ids = client.submit(_selected(file, settings))
        states = _follow(client, ids) if wait or out else ()
    if out:
        rows = (each.model_dump() | {"expected": file.tasks[each.id].expected} for each in states)
        with out.open("w", encoding="utf-8") as written:
            written.writelines(f"{json_format.dumps(row)}\n" for row in rows)
    counts = Counter(state.status for state in states)
    ended = "".join(f", {count:,} {status}" for status, count in counts.most_common())
    fields = {"ids": ids, "tasks": counts if states else None}
    output.print_result(json, fields, f"Submitted {len(ids):,}{ended}.")
    if counts["error"] or counts["cancelled"]:
        raise typer.Exit(output.UNFINISHED)


@flags.with_settings(flags.SERVICE)
def status(
    settings: Settings,
    id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    json: flags.Json = False,
) -> None:
    """Show a namespace's tasks and memory, or one task."""
    from seasoned.client import Stats
    from seasoned.report.status import status_text, task_text

    with connect(settings) as client:
        reply = client.stats() if id is None else client.task(id)
    text = status_text(reply) if isinstance(reply, Stats) else task_text(reply)
    output.print_result(json, reply.model_dump(mode="json"), text)


@flags.with_settings(flags.SERVICE)
def results(
    settings: Settings,
    after: Annotated[int, typer.Option(metavar="CURSOR", min=0, help="Start after it.")] = 0,
    errors: Annotated[bool, typer.Option("--errors", help="Only those in error.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Go on as more finish.")] = False,
    json: flags.Json = False,
) -> None:
    """Print finished tasks as JSON Lines, in the order in which they finished."""
    if follow and json:
        raise InputError("--follow never ends, so it cannot print the one object of --json.")
    with connect(settings, patient=follow) as client:
        found = client.events(after) if follow else client.results(after, only_errors=errors)
        rows = (result.model_dump() for result in found if not errors or result.status == "error")
        if json:
            print(json_format.dumps({"results": list(rows)}))
        else:
            for row in rows:
                print(json_format.dumps(row), flush=follow)


@flags.with_settings(flags.SERVICE)
def mcp(settings: Settings) -> None:
    """Offer a running service's recall and record as MCP tools, on standard input and output."""
    from seasoned.client import AsyncClient
    from seasoned.gateway.mcp_server import make_server

    url, namespace = address(settings)

    async def serve() -> None:
        async with AsyncClient(url, namespace=namespace, patience=0) as client:
            await make_server(
                lambda asked: client.recall(asked.input, where=asked.where, agent=asked.agent),
                lambda run: client.record(
                    run.input,
                    run.messages,
                    run.reward,
                    recalled=run.recall_id,
                    correction=run.correction,
                    metadata=run.metadata,
                    comment=run.comment,
                    agent=run.agent,
                ),
            ).run_stdio_async()

    asyncio.run(serve())


def address(settings: Settings) -> tuple[str, str | None]:
    """The service's URL, and the namespace unless that is left to the key or the service."""
    namespace = settings.namespace if "namespace" in settings.model_fields_set else None
    return settings.url or f"http://127.0.0.1:{settings.service.port}", namespace


@contextmanager
def connect(settings: Settings, patient: bool = False) -> Iterator["CommandClient"]:
    from seasoned.client import ServiceError
    from seasoned.client.commands import CommandClient
    from seasoned_client.connection import PATIENCE

    url, namespace = address(settings)
    try:
        with CommandClient(url, namespace=namespace, patience=PATIENCE if patient else 0) as client:
            yield client
    except ServiceError as error:
        if error.status is None or error.status < 500:
            raise InputError(str(error)) from None
        raise


def _read(source: str, settings: Settings) -> "TaskFile":
    from seasoned.core.plugins import environment_named
    from seasoned.runner.taskfile.workload import read_stream

    with output.aside():
        return read_stream(source, settings, environment_named(settings))


def _as_begun(client: "Client", file: "TaskFile", settings: Settings) -> "TaskFile":
    """If the first release sent this file, keep the ids that it made."""
    from seasoned.client import ServiceError
    from seasoned.runner.taskfile.workload import select

    former = file.under_former_ids()
    sent = (task.id for task in select(former, settings, settings.limit))
    if (first := next((id for id in sent if id not in file.lines), None)) is None:
        return file
    try:
        client.task(first)
    except ServiceError as error:
        if error.status == 404:
            return file
        raise
    return former


def _selected(file: "TaskFile", settings: Settings) -> Iterator["NewTask"]:
    from seasoned.client import NewTask
    from seasoned.runner.taskfile.workload import select

    named = "env" in settings.model_fields_set and ":" not in settings.env
    return (
        NewTask.model_validate(task.model_dump() | {"env": settings.env if named else None})
        for task in select(file, settings, settings.limit)
    )


def _follow(client: "Client", ids: Sequence[str]) -> Sequence["TaskState"]:
    from seasoned.report.display import ProgressDisplay
    from seasoned.runner.on_disk import DiskDict

    states: DiskDict[TaskState] = DiskDict()
    with ProgressDisplay() as display:
        display.begin("Running", len(ids))
        for state in client.wait(ids):
            states[state.id] = state
            display.advance(
                [Result(id="", input="", status=state.status, first_reward=state.reward)]
            )
    return states.listed()
