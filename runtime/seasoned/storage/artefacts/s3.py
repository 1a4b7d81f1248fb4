"""Adapters in an S3 bucket, at `URL/NAME/FILE`, which is where Ray's LoRA loader looks.

S3 has no rename, so an adapter exists once its config does: that is written last and deleted first.
Another learner's version has no such config, and gets an empty file that does the same.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from seasoned.core.errors import OutageError
from seasoned.core.learning import Files

_CONFIG, _MARKER = "adapter_config.json", ".complete"
_LAST = (_CONFIG, _MARKER)


class S3Artefacts:
    """The server and the keys come from the usual AWS variables."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._bucket, _, self._prefix = f"{self._url}/".removeprefix("s3://").partition("/")

    def put(self, name: str, files: Files) -> None:
        files = files if _CONFIG in files else {**files, _MARKER: b""}
        with self._trying(f"store the adapter {name}"):
            if self._keys(name):
                raise OutageError(f"Cannot store the adapter {name}: {self._url} has it already.")
            written: list[str] = []
            try:
                # Every writer starts with the same file, so of two that race, one writes nothing.
                for file in sorted(files, key=lambda file: (file in _LAST, file)):
                    key = f"{self._prefix}{name}/{file}"
                    self._s3.put_object(
                        Bucket=self._bucket, Key=key, Body=files[file], IfNoneMatch="*"
                    )
                    written.append(key)
            except BaseException:
                with suppress(BotoCoreError, ClientError):
                    self._remove(written)
                raise

    def get(self, name: str) -> Files:
        with self._trying(f"read the adapter {name}"):
            keys = {key.rpartition("/")[2]: key for key in self._keys(name)}
            if keys.keys().isdisjoint(_LAST):
                raise OutageError(
                    f"There is no adapter {name} in {self._url}: "
                    "restore it, or run `seasoned train --rollback`."
                )
            return {
                file: self._s3.get_object(Bucket=self._bucket, Key=key)["Body"].read()
                for file, key in keys.items()
                if file != _MARKER
            }

    def delete(self, name: str) -> None:
        with suppress(OutageError):
            self.clear(name)

    def clear(self, namespace: str) -> None:
        with self._trying(f"delete the adapters of {namespace}"):
            self._remove(self._keys(namespace))

    def probe(self) -> None:
        with self._trying("list the adapters"):
            self._keys("~probe")

    @cached_property
    def _s3(self) -> Any:
        patience = Config(connect_timeout=10, retries={"mode": "standard"})
        return boto3.Session().client("s3", config=patience)

    def _keys(self, folder: str) -> list[str]:
        pages = self._s3.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/"
        )
        keys = (entry["Key"] for page in pages for entry in page.get("Contents", ()))
        return [key for key in keys if not key.endswith("/")]  # Some servers list folders.

    def _remove(self, keys: list[str]) -> None:
        for key in sorted(keys, key=lambda key: not key.endswith(_LAST)):
            self._s3.delete_object(Bucket=self._bucket, Key=key)

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise OutageError(f"Cannot {action} in {self._url}: {cause}.") from error
