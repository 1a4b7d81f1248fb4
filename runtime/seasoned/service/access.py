"""Who may do what: the admin key opens everything, and any other key one namespace."""

import hmac
import ipaddress

from seasoned.core.errors import InputError
from seasoned.storage.namespaces import NamespaceRegistry
from seasoned_client.schemas.service import KEY_VARIABLE


class UnauthorizedError(InputError):
    """The key is missing or wrong."""


class ForbiddenError(InputError):
    """The key does not reach that far."""


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def identify(
    registry: NamespaceRegistry,
    admin_key: str,
    key: str,
    local: bool,
    patience: float | None = None,
) -> str | None:
    """The only namespace that the caller may use, or None for the admin.

    `local` says that the request came from this machine, and was addressed to it.
    `patience` is given for a route that works without the ledger, and is as in `find_key`.
    """
    if not admin_key:
        if not local:
            raise ForbiddenError(f"Without {KEY_VARIABLE}, the service answers only on loopback.")
        # A namespace's key stays limited even here, so that it can be tried out.
        found = await registry.find_key(key, patience) if key else None
        return found.namespace if found else None
    if hmac.compare_digest(key.encode(), admin_key.encode()):
        return None
    if key and (found := await registry.find_key(key, patience)):
        return found.namespace
    raise UnauthorizedError("Send a valid key, as `Authorization: Bearer KEY` or in `x-api-key`.")
