from typing import NamedTuple


class Host(NamedTuple):
    """Where a test's server runs."""

    address: str = "127.0.0.1"
    prefix: tuple[str, ...] = ()
    """What a command starts with, to run there."""


LOOPBACK = Host()
