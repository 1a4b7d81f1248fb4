"""The routes that trace memory, and change it."""

from typing import Annotated, Literal

from fastapi import Query

from seasoned.provenance.figures import Items, Provenance, Reach
from seasoned.records import ItemState, Ordered
from seasoned.service import wire
from seasoned.service.curator import Curator
from seasoned_deploy.home import delete_report
from seasoned_deploy.service.routing import MAX_PAGE, AtDesk, Namespace, guarded_router

memory = guarded_router("memory")
approvals = guarded_router("admin", admin_only=True)


@memory.get("/memory")
async def items(
    desk: AtDesk,
    namespace: Namespace,
    kind: Literal["case", "lesson"] = "lesson",
    state: ItemState = "active",
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
) -> Items:
    """The newest first."""
    return await Curator(desk, namespace).newest(kind, state, limit)


@memory.get("/memory/{id}")
async def show(id: str, desk: AtDesk, namespace: Namespace) -> Provenance:
    """A case, lesson or episode: where it came from, what it influenced, and its evidence."""
    return await Curator(desk, namespace).show(id)


@memory.delete("/memory/{id}")
async def forget(id: str, desk: AtDesk, namespace: Namespace, dry_run: bool = False) -> Reach:
    """Erase its text, and that of the relatives which repeat it. This cannot be undone."""
    order = Ordered(action="forget", id=id)
    reach = await Curator(desk, namespace).order(order, confirmed=not dry_run)
    if reach.applied:
        delete_report(desk.settings.model_copy(update={"namespace": namespace}))
    return reach


@memory.post("/memory/{id}/rollback")
async def rollback(id: str, asked: wire.Rollback, desk: AtDesk, namespace: Namespace) -> Reach:
    """Quarantine it, the episodes that it shaped, and what was learned from those."""
    order = Ordered(action="rollback", id=id, depth=asked.depth)
    return await Curator(desk, namespace).order(order, asked.confirm)


@memory.delete("/memory/{id}/rollback")
async def undo_rollback(id: str, desk: AtDesk, namespace: Namespace) -> Reach:
    return await Curator(desk, namespace).order(Ordered(action="undo", id=id))


@approvals.post("/memory/{id}/approve")
async def approve(id: str, desk: AtDesk, namespace: Namespace) -> Reach:
    """Let a pending lesson be shown."""
    return await Curator(desk, namespace).order(Ordered(action="approve", id=id))
