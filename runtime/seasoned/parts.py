"""The live objects that a loop works with. Each process builds its own from the settings."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from seasoned.ledger.base import Ledger
from seasoned.models.base import Embedder, Model
from seasoned.parammem.job import Trainer
from seasoned.records import Role, Usage
from seasoned.settings import Settings
from seasoned.store.base import Store


@dataclass(frozen=True)
class Parts:
    settings: Settings
    ledger: Ledger
    store: Store
    embedder: Embedder
    models: Mapping[Role, Model]
    opening_usage: Mapping[Role, Usage] = field(default_factory=dict)
    """What the namespace had used when this run began. The spend cap counts from here."""
    trainer: Trainer | None = None
    history_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Training and rollbacks both rewrite the list of adapters."""
