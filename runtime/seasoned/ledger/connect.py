"""Chooses the ledger that the settings name."""

from seasoned.ledger.base import Ledger
from seasoned.settings import Settings


def open_ledger(settings: Settings) -> Ledger:
    """Nothing is created or contacted until the first call."""
    if settings.redis_url:
        from seasoned.ledger.redis import RedisLedger

        return RedisLedger(settings.redis_url, settings.ledger)

    from seasoned.ledger.sqlite import SqliteLedger

    return SqliteLedger(settings.home / "ledger.sqlite", settings.ledger)
