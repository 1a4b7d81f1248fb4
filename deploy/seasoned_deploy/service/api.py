"""The HTTP routes."""

import time
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Header, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from seasoned.core.concurrency import Pace
from seasoned.core.errors import SeasonedError
from seasoned.core.settings import NAME_PATTERN
from seasoned.experience.transfer import Site
from seasoned.gateway.proxy import Proxy
from seasoned.runner.backup.writing import backup_bytes
from seasoned.service.scraper import Scraper
from seasoned.service.tasks import TaskService
from seasoned.storage.artefacts.files import open_artefacts
from seasoned_client.schemas import service as schemas
from seasoned_deploy.service.dashboard_api import header, page, views
from seasoned_deploy.service.gateway_api import mcp, outside
from seasoned_deploy.service.guards import explain_failures
from seasoned_deploy.service.memory_api import approvals, memory
from seasoned_deploy.service.routing import MAX_CURSOR, MAX_PAGE, Namespace, Tasks, guarded_router

STREAM_SECONDS = 300
"""A stream then ends, so that a revoked key cannot keep one open."""
HEARTBEAT_SECONDS = 10


After = Annotated[int, Query(ge=0, le=MAX_CURSOR, description="A result's cursor, or 0.")]

_NO_CONTENT: dict[str, Any] = {"status_code": 204, "response_class": Response}
tasks = guarded_router("tasks")
admin = guarded_router("admin", admin_only=True)
probes = APIRouter(tags=["probes"])


def make_api(proxy: Proxy, admin_key: str) -> FastAPI:
    api = FastAPI(title="Seasoned", version=version("seasoned"), redoc_url=None)
    api.state.proxy, api.state.service = proxy, proxy.context.service
    api.state.admin_key, api.state.scraper = admin_key, Scraper(proxy.context.service)
    for router in (outside, tasks, memory, approvals, admin, mcp, header, views, page, probes):
        api.include_router(router)
    explain_failures(api)
    return api


@tasks.post("/tasks", status_code=202)
async def submit(batch: schemas.Batch, service: Tasks, namespace: Namespace) -> schemas.Ids:
    """Queue all of the tasks or none. They are durable when this answers."""
    return schemas.Ids(ids=await service.submit(namespace, batch.tasks))


@tasks.get("/tasks/{id:path}")
async def task(id: str, service: Tasks, namespace: Namespace) -> schemas.TaskState:
    return await service.task(namespace, id)


@tasks.post("/cancel")
async def cancel(chosen: schemas.Selection, service: Tasks, namespace: Namespace) -> schemas.Ids:
    """Answers with those of the tasks that were unfinished. Nothing is learned from them."""
    return schemas.Ids(ids=await service.ledger.cancel(namespace, chosen.ids))


@tasks.post("/retry")
async def retry(chosen: schemas.Selection, service: Tasks, namespace: Namespace) -> schemas.Ids:
    """Answers with those of the tasks that had ended in `error`, and are now queued again."""
    return schemas.Ids(ids=await service.retry(namespace, chosen.ids))


@tasks.get("/results")
async def results(
    service: Tasks,
    namespace: Namespace,
    after: After = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
    status: Literal["error"] | None = None,
) -> schemas.ResultPage:
    """Finished tasks, in the order in which they finished."""
    return await service.results(namespace, after, limit, only_errors=status == "error")


@tasks.get(
    "/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def events(
    service: Tasks,
    namespace: Namespace,
    after: After = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_CURSOR)] = None,
    seconds: Annotated[int, Query(ge=0, le=STREAM_SECONDS)] = STREAM_SECONDS,
) -> StreamingResponse:
    """The same results as server-sent events. Connect again with the last id to go on."""
    # Read before the reply starts, so that an outage is still a 503.
    first = await service.results(namespace, after if last_event_id is None else last_event_id, 100)
    return StreamingResponse(
        _events(service, namespace, first, seconds),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


async def _events(
    service: TaskService, namespace: str, page: schemas.ResultPage, seconds: int
) -> AsyncIterator[str]:
    pace, deadline, heartbeat = Pace(), time.monotonic() + seconds, 0.0
    while True:
        for result in page.results:
            yield f"id: {result.cursor}\nevent: result\ndata: {result.model_dump_json()}\n\n"
        if (now := time.monotonic()) >= heartbeat:
            heartbeat = now + HEARTBEAT_SECONDS
            yield ":\n\n"
        if now >= deadline:
            return
        await pace.rest(busy=bool(page.results))
        try:
            page = await service.results(namespace, page.next, 100)
        except SeasonedError:
            return  # The client connects again, and is then told why.


@tasks.get("/stats")
async def stats(service: Tasks, namespace: Namespace) -> schemas.Stats:
    return await service.stats(namespace)


@admin.get("/namespaces")
async def namespaces(service: Tasks) -> schemas.Namespaces:
    return schemas.Namespaces(namespaces=(await service.registry.namespaces()).served)


@admin.delete("/namespaces/{name}", **_NO_CONTENT)
async def delete_namespace(
    name: Annotated[str, Path(pattern=NAME_PATTERN)], service: Tasks
) -> None:
    """Erase its tasks, results, memory, adapters and keys."""
    await service.delete(name)


@admin.get(
    "/backup",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/gzip": {}}}},
)
async def backup(service: Tasks) -> StreamingResponse:
    """The archive of every namespace, which `seasoned backup` saves and checks."""
    site = Site(service.ledger, await service.supervision.store(), open_artefacts(service.settings))
    pieces = backup_bytes(site, service.settings.namespace)
    return StreamingResponse(pieces, media_type="application/gzip")


@admin.post("/keys", status_code=201)
async def make_key(service: Tasks, namespace: Namespace) -> schemas.NewKey:
    """A key that opens only this request's namespace."""
    return await service.registry.make_key(namespace)


@admin.get("/keys")
async def keys(service: Tasks, namespace: Namespace) -> schemas.Keys:
    return schemas.Keys(keys=await service.registry.keys(namespace))


@admin.delete("/keys/{id}", **_NO_CONTENT)
async def revoke_key(id: str, service: Tasks) -> None:
    await service.registry.revoke_key(id)


@probes.get("/healthz")
async def healthz() -> dict[str, str]:
    return {"status": "ok"}


@probes.get("/readyz", responses={503: {"model": schemas.Failure}})
async def readyz(service: Tasks) -> dict[str, str | list[str]]:
    """It needs no key, so it names the parts that are down or behind, and not the causes."""
    degraded = await service.check_ready()
    return {"status": "ok", "degraded": degraded} if degraded else {"status": "ok"}


@probes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    return Response(await request.app.state.scraper.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
