"""What every guarded route has: the desk, its caller's namespace, and the key check."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request
from fastapi.security import HTTPBearer

from seasoned.service import wire
from seasoned.service.access import Caller
from seasoned.service.desk import Desk
from seasoned.settings import NAME_PATTERN
from seasoned_deploy.service.guards import KINDS, GuardedRoute

MAX_PAGE = 1000


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


async def _namespace(
    request: Request,
    asked: Annotated[str | None, Header(alias=wire.NAMESPACE_HEADER, pattern=NAME_PATTERN)] = None,
) -> str:
    caller: Caller = request.state.caller
    return caller.choose(asked, request.app.state.desk.settings.namespace)


async def _admin_only(request: Request) -> None:
    request.state.caller.require_admin()


AtDesk = Annotated[Desk, Depends(_desk)]
Namespace = Annotated[str, Depends(_namespace)]


def guarded_router(tag: str, admin_only: bool = False) -> APIRouter:
    declare_key = Depends(HTTPBearer(auto_error=False))
    failures: dict[int | str, dict[str, Any]] = {code: {"model": wire.Failure} for code in KINDS}
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=GuardedRoute,
        responses=failures,
        dependencies=[declare_key, Depends(_admin_only)] if admin_only else [declare_key],
    )
