"""Keeping this process's keys and passwords out of whatever is logged or stored."""

import os
from typing import get_args
from urllib.parse import unquote, urlsplit

from seasoned.records import Role
from seasoned.settings import Settings

_OTHER_VARIABLES = ("SEASONED_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")
# Anything shorter is a placeholder, such as vLLM's EMPTY, and may well occur in ordinary text.
_SHORTEST_SECRET = 8


def key_variables(settings: Settings) -> set[str]:
    """Those that hold the keys of the models, the embedder and the store."""
    names = {settings.endpoint(role).api_key_env for role in get_args(Role)}
    return names | {settings.embed_api_key_env, "QDRANT_API_KEY"}


def redact(text: str, settings: Settings) -> str:
    urls = filter(None, (settings.redis_url, settings.qdrant_url))
    secrets = [
        *(os.environ.get(name, "") for name in (*key_variables(settings), *_OTHER_VARIABLES)),
        *(unquote(urlsplit(url).password or "") for url in urls),
    ]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[secret]")
    return text
