"""What an actor does not inherit from the command that started it."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from seasoned.settings import Settings
from seasoned_actors.connections import ROLES

_OTHER_SECRETS = ("SEASONED_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")


@dataclass(frozen=True)
class Surroundings:
    variables: Mapping[str, str] = field(repr=False)
    folder: Path
    """Where the user's own `module:Class` may lie."""

    @classmethod
    def here(cls, settings: Settings) -> Self:
        names = _key_names(settings)
        if not settings.ray_address:
            names.add("HOME")  # Only Ray's own processes need the one that they were started with.
        return cls({name: os.environ[name] for name in names if name in os.environ}, Path.cwd())

    def enter(self) -> None:
        os.environ.update(self.variables)
        if str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))


def secrets(settings: Settings) -> list[str]:
    """Those that this process knows."""
    urls = filter(None, (settings.redis_url, settings.qdrant_url))
    return [
        *(os.environ.get(name, "") for name in (*_key_names(settings), *_OTHER_SECRETS)),
        *(unquote(urlsplit(url).password or "") for url in urls),
    ]


def _key_names(settings: Settings) -> set[str]:
    names = {settings.endpoint(role).api_key_env for role in ROLES}
    return names | {settings.embed_api_key_env, "QDRANT_API_KEY"}
