"""Gives each worker and consolidator a Ray process."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from seasoned.core.concurrency import allow_many_threads
from seasoned.core.logs import log_as_json
from seasoned.core.settings import Settings
from seasoned.experience.resources import Resources
from seasoned.loops.actor_pool import Running, split_slots
from seasoned.loops.actors import Actor, ConsolidatorActor, Job, WorkerActor
from seasoned.models.connect import Embedders
from seasoned_actors.calls import reaching
from seasoned_actors.placement import (
    OPEN_TO_WORKERS,
    emptiest_node,
    node_id,
    on_node,
    this_node,
)
from seasoned_actors.recipe import Recipe

STOP_SECONDS = 10.0

_embedders = Embedders()


class RayLauncher:
    """A run's actors are kept for its next queue. The service's end, so their nodes can go."""

    def __init__(
        self, settings: Settings, recipe: Callable[[Settings], Awaitable[Recipe]], serving: bool
    ) -> None:
        self._settings, self._recipe, self._serving = settings, recipe, serving
        self._idle: defaultdict[type[Actor], list[Any]] = defaultdict(list)
        self._spread: dict[Any, str] = {}
        """The node that was chosen for each of the service's consolidators."""

    def cores(self) -> int:
        return int(ray.cluster_resources().get("CPU", 1))

    def warm(self, settings: Settings) -> None:
        """Start the processes that a run needs, so that they import while models load."""
        workers = len(split_slots(settings.concurrency, settings.workers, self.cores()))
        for kind, wanted in ((WorkerActor, workers), (ConsolidatorActor, 1)):
            self._idle[kind] += [self._create(kind) for _ in range(wanted - len(self._idle[kind]))]

    @asynccontextmanager
    async def launch(self, job: Job) -> AsyncIterator[Running]:
        connect, idle = partial(_connect, await self._recipe(job.settings)), self._idle[job.actor]
        actor, node = idle.pop() if idle else self._create(job.actor)
        latest, reusable = node, False

        async def call(method: str, *arguments: object) -> Any:
            nonlocal latest
            with reaching(job.actor.name):
                return await (latest := getattr(actor, method).remote(*arguments))

        try:
            await call("start", job, connect)
            try:
                yield await node, partial(call, "follow")
            finally:
                with suppress(RayError, TimeoutError):
                    async with asyncio.timeout(job.drain_seconds + STOP_SECONDS):
                        with suppress(RayError):  # Ray would let `drain` overtake a `follow`.
                            await latest
                        await actor.drain.remote()
                        reusable = not self._serving
        finally:
            self._spread.pop(actor, None)
            if reusable:
                idle.append((actor, node))
            else:
                ray.kill(actor)

    def close(self) -> None:
        for actors in self._idle.values():
            while actors:
                ray.kill(actors.pop()[0])

    def _create(self, kind: type[Actor]) -> tuple[Any, Any]:
        """A new actor, and a reference that resolves to its node's id."""
        settings, cpus = self._settings, 0.0
        where: object = "SPREAD"
        if self._serving:  # Packed and not spread, so that Ray's autoscaler finds nodes to remove.
            where, cpus = "DEFAULT", settings.service.worker_cpus if kind is WorkerActor else 0
        # Without a bucket, a consolidator keeps learners' versions in this node's home folder.
        needs_home = self._serving and kind is ConsolidatorActor and not settings.adapter_url
        if needs_home or not settings.redis_url:
            where = this_node()
        nodes = OPEN_TO_WORKERS if where == "DEFAULT" else None
        spread = None
        if nodes and kind is ConsolidatorActor:  # So that losing a node takes few of them.
            spread = emptiest_node(list(self._spread.values()))
            where = on_node(spread) if spread else where
        remote: Any = ray.remote(kind)
        actor = remote.options(
            num_cpus=cpus, scheduling_strategy=where, label_selector=nodes
        ).remote()
        if spread:
            self._spread[actor] = spread
        return actor, actor.__ray_call__.remote(_node_of)


def _node_of(actor: Actor) -> str:
    return node_id()


def _connect(recipe: Recipe) -> AbstractAsyncContextManager[Resources]:
    """Called in the actor's process."""
    log_as_json(recipe.settings)
    allow_many_threads(asyncio.get_running_loop())
    return recipe.resources(_embedders)
