"""The fourth plug-in: a Learner fits an artefact on the slow loop, and uses it on the fast one."""

from __future__ import annotations

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from pydantic import JsonValue

from seasoned.core.errors import OutageError
from seasoned.core.protocols import Adaptation, Lookup
from seasoned.core.records import Role

if TYPE_CHECKING:
    from seasoned.core.settings import Settings
    from seasoned.experience.search import Experience
    from seasoned.models.finetuning import Trainer
    from seasoned.models.metering import Models

T = TypeVar("T")

REREAD_SECONDS = 60.0
"""After a failed read of a version, so that each task does not wait for a bucket that is down."""

Files = Mapping[str, bytes]
"""An artefact's content, by file name: JSON or safetensors, never a pickle."""


@dataclass(frozen=True)
class Artefact:
    """A version that is serving."""

    name: str
    _read: Callable[[str], Files]
    confidence: float = 0.0
    """The evidence of that name that it was published with, if any."""
    _loaded: dict[object, Any] = field(default_factory=dict)
    _loading: asyncio.Lock = field(default_factory=asyncio.Lock)
    _failed_at: dict[str, float] = field(default_factory=dict)
    """By cause, when a read last failed."""

    async def load(self, parse: Callable[[Files], T]) -> T:
        """Read and parse its files in a thread. The result is kept while the version serves."""
        async with self._loading:
            if parse not in self._loaded:
                self._loaded[parse] = await asyncio.to_thread(lambda: parse(self._files()))
        loaded: T = self._loaded[parse]
        return loaded

    def _files(self) -> Files:
        for cause, failed_at in self._failed_at.items():
            if time.monotonic() - failed_at < REREAD_SECONDS:
                raise OutageError(cause)
        try:
            return self._read(self.name)
        except OutageError as error:
            self._failed_at[str(error)] = time.monotonic()
            raise


@dataclass(frozen=True)
class Proposal:
    answer: str | None = None
    confidence: float = 0.0
    """The chance that `answer` is right."""
    advice: str = ""
    """Shown to the executor, unless the answer is served."""
    support: Sequence[str] = ()
    """The ids of the cases that the answer rests on. It is dropped if one no longer stands."""
    examples: Sequence[str] = ()
    """The ids of cases to show the executor, unless the answer is served."""
    alternatives: Sequence[str] = ()
    """The next likeliest answers, which exploration may try."""
    adaptation: Adaptation | None = None
    """In place of an answer, an adapter with which the executor would do the task."""
    known: Collection[str] = ()
    """Every answer that it can give, if they are a closed set. The cascade watches for others."""


class Fitting(Protocol):
    """A learner's handle on one fit. It sees one environment and one scope of a namespace."""

    experience: Experience
    """Its `recent_episodes(limit)` leaves out those that were rolled back or forgotten."""
    models: Models
    trainer: Trainer
    """Fits a LoRA, in another process where there is one."""
    inputs: Sequence[str] | None
    """Tasks that a person gave to `seasoned train`, to be used instead of episodes."""
    say: Callable[[str], None]
    """Tells that person of progress."""

    async def serving(self) -> Artefact | None:
        """The version that a new one has to beat."""

    async def store(self, files: Files) -> str:
        """Store a new version, and return its name. It is deleted unless it is then published."""
        ...

    async def publish(
        self, name: str, episodes: Iterable[str], promote: bool, **evidence: JsonValue
    ) -> None:
        """Register a stored version with the ids of the episodes that it was fitted on."""


class Learner(Protocol):
    """What is fitted to a namespace's episodes, and how it helps with a new task."""

    adapts: Role | None = None
    """The role whose model it trains an adapter for, if any. A version serves only that model."""
    quick: ClassVar[bool] = False
    """True if a fit takes seconds. It then follows any retraction, and thins out as tasks grow."""
    every: int = 200
    """New tasks between fits. 0 is never."""
    at_end: int = 0
    """A run that ends with this many new tasks also fits it. 0 is never."""
    threshold: float = 0.95
    """The confidence from which its answer is served, under any method but `auto`."""
    target: str = ""
    """What it learns to produce. A version serves only that target. Default: its own name."""

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def base(self) -> str:
        return (self.settings.endpoint(self.adapts).model or "") if self.adapts else ""

    async def check(self, source: Experience | Sequence[str]) -> None:
        """Raise InputError if the episodes, or the given inputs, are too few to fit on."""
        return

    @abstractmethod
    async def fit(self, fitting: Fitting) -> None:
        """Publish a version, or none. It shares the consolidator's event loop, so never block."""

    @abstractmethod
    async def propose(self, lookup: Lookup, artefact: Artefact) -> Proposal: ...
