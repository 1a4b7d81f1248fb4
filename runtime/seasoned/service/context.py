"""What an API process keeps at hand for outside agents, so that a request makes few trips."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import replace

from seasoned.core.batching import Batcher
from seasoned.core.concurrency import Pace
from seasoned.core.plugins import make_memory
from seasoned.core.records import Committed, Episode, Role
from seasoned.core.settings import Settings
from seasoned.experience.agents import AgentRegistry
from seasoned.experience.cascade.routing import Cascade
from seasoned.experience.episode_log import EpisodeLog
from seasoned.experience.handover import vector_entry
from seasoned.experience.resources import Resources
from seasoned.experience.search import Experience
from seasoned.loops.outages import Outages
from seasoned.models.base import Embedder, Model
from seasoned.models.connect import Embedders, keep_embedder
from seasoned.models.metering import Account
from seasoned.service.tasks import TaskService
from seasoned.storage.ledger.base import ConditionalWrite, TtlEntries, TtlEntry
from seasoned.storage.view import View

_WAKE_SECONDS = 2.0
"""Once woken, the supervisor looks at every namespace often, for much longer than this."""
_SETTLE_SECONDS = 0.1


class NamespaceContext:
    def __init__(
        self, service: TaskService, embedder: Embedder, models: Mapping[Role, Model]
    ) -> None:
        self.service, self.embedder, self.models = service, embedder, models
        self.memory = make_memory(service.settings)
        self._workspaces: dict[str, Workspace] = {}
        self._others = Embedders()
        self._woken = -math.inf
        self._waking: asyncio.Task[None] | None = None

    def wake(self, namespace: str) -> None:
        if time.monotonic() - self._woken > _WAKE_SECONDS:
            self._woken = time.monotonic()
            self._waking = asyncio.create_task(self.service.supervision.wake(namespace))

    async def embedder_of(self, namespace: str) -> tuple[Settings, Embedder]:
        """The namespace's settings and embedder, which is the service's unless it keeps its own."""
        given = self.service.settings.model_copy(update={"namespace": namespace})
        store = await self.service.supervision.store()
        settings = keep_embedder(given, await store.stamp(namespace))
        return settings, self.embedder if settings is given else self._others.get(settings)

    async def workspace(self, namespace: str) -> "Workspace":
        """The namespace is served from then on."""
        workspace = self._workspaces.get(namespace) or Workspace(self, namespace)
        await workspace.refresh()
        return self._workspaces.setdefault(namespace, workspace)


class Workspace:
    """One namespace. Its view of what the consolidator has published may be a moment old."""

    def __init__(self, context: NamespaceContext, namespace: str) -> None:
        self.context, self.service, self.namespace = context, context.service, namespace
        self.settings = self.service.settings.model_copy(update={"namespace": namespace})
        self.ledger, self.view = self.service.ledger, View()
        self.account = Account(self.ledger, self.settings, {})
        self.agents = AgentRegistry(self.ledger, namespace)
        self.file = Batcher(self._file_all)
        self.log = EpisodeLog(self.settings, self.ledger, self.service.supervision.store, self.file)
        self._experience: Experience | None = None
        self._cascade: Cascade | None = None
        self._refreshed = self._settled = -math.inf
        self._refreshing, self._gathering = asyncio.Lock(), asyncio.Lock()

    async def refresh(self) -> None:
        async with self._refreshing:
            if time.monotonic() - self._refreshed < Pace.SELDOM:
                return
            await self.service.serve(self.namespace)
            self.view = await View.read(self.ledger, self.namespace)
            await self.account.settle()
            self._refreshed = time.monotonic()

    async def experience(self) -> Experience:
        store = await self.service.supervision.store()
        if self._experience is None:
            self.settings, embedder = await self.context.embedder_of(self.namespace)
            opened = Experience(store, embedder, self.namespace, self.settings.env)
            await opened.open()
            self._experience = opened
        self._experience.store = store
        return self._experience

    async def cascade(self) -> Cascade:
        await self.experience()  # It finds the embedder, which the learners' versions belong to.
        self._cascade = self._cascade or Cascade(self.settings, self.ledger)
        return self._cascade

    async def models(self) -> Mapping[Role, Model]:
        """For reads of memory. The service's health names those that are found to be down."""
        store, known = await self.service.supervision.store(), self.service.outages
        if self.namespace not in known:
            parts = self.ledger, store, self.context.embedder, self.context.models
            known[self.namespace] = Outages(Resources(self.settings, *parts), serving=True)
        return known[self.namespace].resources.models

    def vector_entry(self, turn: Episode) -> TtlEntries:
        return vector_entry(self._experience, turn) if self._experience else {}

    async def settle_soon(self) -> None:
        """Send the spending to the ledger. Calls that end close together share one write."""
        if not self._gathering.locked():
            async with self._gathering:
                await asyncio.sleep(self._settled + _SETTLE_SECONDS - time.monotonic())
            self._settled = time.monotonic()
            await self.account.settle()

    async def ttl_entry(self, key: str) -> TtlEntry | None:
        return (await self.ledger.ttl_entries(self.namespace, [key])).get(key)

    async def _file_all(self, writes: list[ConditionalWrite]) -> list[int | None]:
        """The first episode among them carries the count of bypassed calls."""
        bypassed, carrier = self.service.bypassed[self.namespace], None
        for index, write in enumerate(writes if bypassed else ()):
            if carrier is None and isinstance(write.event, Committed):
                event, carrier = write.event.model_copy(update={"bypassed": bypassed}), index
                writes[index] = replace(write, event=event)
        heads = await self.ledger.write_if(self.namespace, writes)
        if carrier is not None and heads[carrier] is not None:
            self.service.bypassed[self.namespace] -= bypassed
        if any(each.event for each in writes):
            self.context.wake(self.namespace)
        return heads
