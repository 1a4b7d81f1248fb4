"""The Ray Serve application: the API, the supervisor of the loops, and the models.

A RayService names `seasoned_deploy.service.app:build`. `seasoned serve` runs the same application.
"""

import asyncio
import gc
import logging
import os
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from fastapi import FastAPI
from ray import serve
from ray.serve import Application

from seasoned.core.configuration import load_settings
from seasoned.core.errors import OutageError, SeasonedError
from seasoned.core.logs import log_as_json
from seasoned.core.records import Role
from seasoned.core.settings import Settings
from seasoned.gateway.proxy import Proxy
from seasoned.models.connect import ROLES, name_models, open_embedder, remote_model
from seasoned.runner.home import server_store, store_folder
from seasoned.service.checks import check_service
from seasoned.service.context import NamespaceContext
from seasoned.service.supervisor import Health, Supervisor
from seasoned.service.tasks import TaskService
from seasoned.storage.ledger.connect import open_ledger
from seasoned.storage.vectors.base import Store
from seasoned_actors.launcher import STOP_SECONDS, RayLauncher
from seasoned_actors.placement import draining_nodes, node_id
from seasoned_actors.recipe import Recipe
from seasoned_actors.store_owner import OwnedStore
from seasoned_client.schemas.service import KEY_VARIABLE
from seasoned_deploy.models.binding import LOGGING, as_model, as_relay, bind_models
from seasoned_deploy.models.replica import call_replica
from seasoned_deploy.service.api import make_api
from seasoned_deploy.service.listening import listen

NAME = "seasoned"
MAX_ONGOING_REQUESTS = 1000
ANSWER_SECONDS = 3.0

# The head is the one node that neither scales away nor is kept from doing so.
# The chart's `highAvailability` moves the deployment named Api off it, through Serve's config.
_ON_HEAD = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}

Handles = Mapping[Role, Any]

log = logging.getLogger(__name__)


def build(arguments: Mapping[str, object]) -> Application:
    """The arguments are settings, as in a `--config` file. `SEASONED_*` variables override them."""
    return bind(load_settings(defaults=arguments))


def bind(settings: Settings, listening: bool = False) -> Application:
    """If `listening`, the API's replicas take requests at the service's address themselves."""
    admin_key = os.environ.get(KEY_VARIABLE, "").strip()
    settings = name_models(check_service(settings, admin_key))
    here = Recipe.here(settings)
    shared = {"max_ongoing_requests": MAX_ONGOING_REQUESTS, "logging_config": LOGGING}
    deployment: Any = serve.deployment
    models = bind_models(settings)
    supervisor = deployment(
        SupervisorReplica,
        name="Supervisor",
        ray_actor_options=_ON_HEAD,
        graceful_shutdown_timeout_s=settings.service.drain_seconds + 2 * STOP_SECONDS,
        graceful_shutdown_wait_loop_s=0.1,
        **shared,
    ).bind(here, models)
    api: Application = deployment(
        Api,
        num_replicas=settings.service.api_replicas,
        ray_actor_options=_ON_HEAD,
        graceful_shutdown_timeout_s=5,
        graceful_shutdown_wait_loop_s=0.1,
        **shared,
    ).bind(here, admin_key, supervisor, models, listening)
    return api


class SupervisorReplica(Supervisor):
    """Its actors die with it. Serve then starts another, and their leases lapse."""

    # Serve awaits a constructor.
    async def __init__(self, here: Recipe, handles: Handles) -> None:  # type: ignore[misc]
        here.enter()
        log_as_json(settings := here.settings)
        owned = None if settings.qdrant_url else OwnedStore.start(store_folder(settings))
        served = {role: as_model(handle, settings, role) for role, handle in handles.items()}

        async def recipe(settings: Settings) -> Recipe:
            return replace(here, settings=settings, store=owned, served=served)

        store = cast(Store, owned or server_store(str(settings.qdrant_url)))
        launcher = RayLauncher(settings, recipe, serving=True)
        super().__init__(settings, open_ledger(settings), store, launcher)
        if "executor" in served:
            self._warming = asyncio.create_task(_load(served["executor"].context_window()))

    async def _place(self, workers: int) -> tuple[int, set[str]]:
        draining = await asyncio.to_thread(draining_nodes)
        # A consolidator on this node may be unable to run anywhere else.
        return 0 if node_id() in draining else workers, draining - {node_id()}

    async def __del__(self) -> None:
        """Serve awaits this when it stops a replica, and also after a failed constructor."""
        if hasattr(self, "_running"):
            await self.drain()


async def _load(first_call: Awaitable[object]) -> None:
    """A local model loads on its first call, which should not be a task's."""
    try:
        await first_call
    except SeasonedError as error:
        log.error("%s", error)


class ServedSupervision:
    def __init__(self, handle: Any, store: Store | None = None) -> None:
        self._handle, self._store = handle, store
        self._owned: OwnedStore | None = None

    async def store(self) -> Store:
        # The embedded store has a new owner whenever the supervisor restarts.
        if not self._store and (self._owned is None or self._owned.lost):
            self._owned = await self._ask("store")
        return cast(Store, self._store or self._owned)

    async def wake(self, namespace: str) -> None:
        with suppress(OutageError):
            await self._ask("wake", namespace)

    async def health(self) -> Health:
        try:
            health: Health = await self._ask("health")
        except OutageError as error:
            return Health(fault=str(error))
        return health

    async def drain(self) -> None:
        await call_replica(self._handle, "drain", callee="The supervisor")

    async def _ask(self, method: str, *arguments: object) -> Any:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await call_replica(self._handle, method, *arguments, callee="The supervisor")
        except TimeoutError:
            raise OutageError("The supervisor does not answer, and may be restarting.") from None


@serve.ingress()
class Api:
    async def __init__(  # type: ignore[misc]
        self, here: Recipe, admin_key: str, supervisor: Any, handles: Handles, listening: bool
    ) -> None:
        here.enter()
        log_as_json(settings := here.settings)
        store = server_store(settings.qdrant_url) if settings.qdrant_url else None
        service = TaskService(settings, open_ledger(settings), ServedSupervision(supervisor, store))
        served = {role: as_model(handle, settings, role) for role, handle in handles.items()}
        models = {role: served.get(role) or remote_model(settings, role) for role in ROLES}
        self._context = NamespaceContext(service, open_embedder(settings), models)
        self._api = make_api(
            Proxy(self._context, as_relay(models["executor"], settings)), admin_key
        )
        self._warming = asyncio.create_task(_load(self._warm_up(settings.namespace)))
        self._listening = (
            listen(self._api, settings.service, MAX_ONGOING_REQUESTS) if listening else None
        )

    async def _warm_up(self, namespace: str) -> None:
        """Load the embedder and the namespace's store, which the first recall would wait for."""
        _, embedder = await self._context.embedder_of(namespace)
        await embedder.embed(["probe"])
        await (await self._context.service.supervision.store()).get(namespace, ["probe"])
        gc.freeze()  # Or each full collection would go through all that was imported.

    async def check_health(self) -> None:
        if self._listening and self._listening.done():
            raise OutageError("The API has stopped listening.")

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api
