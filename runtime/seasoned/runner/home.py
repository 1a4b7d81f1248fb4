"""Opens the home folder, which holds the embedded ledger and store, the reports and the logs."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from seasoned.core.documents import Manifest
from seasoned.core.errors import InputError
from seasoned.core.settings import Settings
from seasoned.experience import transfer
from seasoned.experience.resources import Resources
from seasoned.experience.search import check_format
from seasoned.models.connect import keep_embedder, open_embedder
from seasoned.storage.artefacts.files import open_artefacts
from seasoned.storage.ledger.connect import open_ledger
from seasoned.storage.runs import Runs
from seasoned.storage.vectors.base import Store
from seasoned.storage.vectors.edge import EdgeStore

_ORPHAN_SECONDS = 5
_SERVICE_URL = "service-url"


@contextmanager
def claim_home(home: Path) -> Iterator[None]:
    """Make the folder, and keep other commands out. The claim dies with the process."""
    lock = FileLock(home / "lock", thread_local=False)
    try:
        home.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
        (home / _SERVICE_URL).unlink(missing_ok=True)  # A killed service leaves it.
    except Timeout:
        raise InputError(
            f"Another Seasoned process is using {home}: wait for it, or choose another --home."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot use {home} as the home folder: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def announce_service(home: Path, url: str) -> Iterator[None]:
    """Let `seasoned backup` find the service that has claimed the home."""
    (home / _SERVICE_URL).write_text(url)
    try:
        yield
    finally:
        (home / _SERVICE_URL).unlink(missing_ok=True)


def serving_url(home: Path) -> str | None:
    if not (home / _SERVICE_URL).exists():
        return None
    try:
        with claim_home(home):  # Then the service was killed.
            return None
    except InputError:
        return (home / _SERVICE_URL).read_text()


def store_folder(settings: Settings) -> Path:
    return settings.home / "store"


async def finish_purges(settings: Settings) -> None:
    """Purge what other processes left unpurged. Call it under the home's claim, once they ended."""
    await open_ledger(settings).close()
    if any(store_folder(settings).glob("shards/*.purge")):
        await (await _edge(settings)).close()


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A draft's path. It replaces the file once it is whole. A device or pipe has no draft."""
    if file.exists() and not file.is_file():
        yield file
        return
    draft = file.resolve().with_name(f"{file.name}.partial")
    try:
        yield draft
        draft.replace(file.resolve())
    finally:
        draft.unlink(missing_ok=True)


def server_store(url: str) -> Store:
    from seasoned.storage.vectors.server import ServerStore  # Its client takes a second to import.

    return ServerStore.connect(url)


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    """Open the store. The caller claims the home first, unless the store is on a server."""
    store = server_store(settings.qdrant_url) if settings.qdrant_url else await _edge(settings)
    try:
        yield store
    finally:
        await store.close()


@retry(
    retry=retry_if_exception_type(InputError),
    stop=stop_after_delay(_ORPHAN_SECONDS),
    wait=wait_fixed(0.1),
    reraise=True,
)
async def _edge(settings: Settings) -> Store:
    """Retried, because a killed command's store actor keeps the lock for a moment longer."""
    return EdgeStore(store_folder(settings))


@asynccontextmanager
async def open_storage(settings: Settings, creating: bool = False) -> AsyncIterator[Resources]:
    """Open all but the language models. Unless `creating`, the namespace must exist already."""
    async with AsyncExitStack() as stack:
        if not settings.qdrant_url:
            if not (creating or store_folder(settings).is_dir()):
                raise InputError(
                    f"{settings.home} holds no run yet: start one with `seasoned run TASKS`, "
                    "bring past runs with `seasoned memory import FILE`, or check --home."
                )
            stack.enter_context(claim_home(settings.home))
        store = await stack.enter_async_context(open_store(settings))
        if stamp := await store.stamp(settings.namespace):
            check_format(stamp, settings.namespace)
        elif not creating:
            raise InputError(
                f"There is no namespace {settings.namespace!r} yet: check --namespace and --home."
            )
        ledger = open_ledger(settings)
        stack.push_async_callback(ledger.close)
        embedder = open_embedder(settings := keep_embedder(settings, stamp))
        stack.push_async_callback(embedder.close)
        yield Resources(settings, ledger, store, embedder, {})


async def in_latest_env(resources: Resources) -> Resources:
    """With the environment of the namespace's latest run, unless the settings name one."""
    settings, last_run = resources.settings, await _latest_run(resources)
    if last_run is None or "env" in settings.model_fields_set:
        return resources
    return replace(resources, settings=settings.model_copy(update={"env": last_run.profile["env"]}))


async def as_in_latest_run(resources: Resources) -> Resources:
    """`in_latest_env`, and also with that run's settings for it, where these give none."""
    resources, last_run = await in_latest_env(resources), await _latest_run(resources)
    settings = resources.settings
    if last_run is None or last_run.profile["env"] != settings.env:
        return resources
    then = Settings(**last_run.environment.model_dump())
    restored = {
        "db": settings.db or then.db,
        "labels": settings.labels or then.labels,
        "json_schema": settings.json_schema or then.json_schema,
        "env_options": then.env_options | settings.env_options,
    }
    return replace(resources, settings=settings.model_copy(update=restored))


async def _latest_run(resources: Resources) -> Manifest | None:
    return await Runs(resources.ledger, resources.settings.namespace).latest()


async def copy_namespace(source: Settings, target: Settings) -> int:
    artefacts = open_artefacts(target) if target.adapter_url else None
    async with AsyncExitStack() as stack:
        held = await stack.enter_async_context(open_storage(source))
        store = await stack.enter_async_context(open_store(target))
        stack.push_async_callback((target_ledger := open_ledger(target)).close)
        ours = transfer.Site(held.ledger, held.store, open_artefacts(source))
        return await transfer.copy(ours, transfer.Site(target_ledger, store, artefacts), source)
