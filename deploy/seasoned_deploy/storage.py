"""The ledger and the store opened in this process, for commands that need no Ray."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from seasoned.errors import InputError
from seasoned.experience import Experience, check_format
from seasoned.ledger.base import Ledger
from seasoned.ledger.connect import open_ledger
from seasoned.models.embedders import open_embedder
from seasoned.settings import Settings
from seasoned.store.base import Store
from seasoned_deploy.home import claim_home, store_folder


@asynccontextmanager
async def open_storage(settings: Settings) -> AsyncIterator[tuple[Ledger, Experience]]:
    """The namespace must exist: reading makes no home and no namespace."""
    async with AsyncExitStack() as stack:
        store: Store
        if settings.qdrant_url:
            from seasoned.store.server import ServerStore

            store = ServerStore.connect(settings.qdrant_url)
        else:
            from seasoned.store.edge import EdgeStore

            if not store_folder(settings).is_dir():
                raise InputError(
                    f"{settings.home} holds no run yet: start one with `seasoned run TASKS`, "
                    "or check --home."
                )
            stack.enter_context(claim_home(settings.home))
            store = EdgeStore(store_folder(settings))
        stack.push_async_callback(store.close)
        if (stamp := await store.stamp(settings.namespace)) is None:
            raise InputError(
                f"There is no namespace {settings.namespace!r} yet: check --namespace and --home."
            )
        check_format(stamp, settings.namespace)
        ledger = open_ledger(settings)
        stack.push_async_callback(ledger.close)
        embedder = open_embedder(settings)
        stack.push_async_callback(embedder.close)
        yield ledger, Experience(store, embedder, settings.namespace, settings.env)
