"""Which shard holds which space, in a folder that one process owns.

Replacing one small file is the only step that creates, replaces or drops a space. A shard is built
before the file names it and removed after the file stops naming it, so a crash leaves nothing worse
than an unlisted shard, which the next start removes.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from uuid import UUID, uuid4

from filelock import FileLock, Timeout
from pydantic import Field, TypeAdapter, ValidationError

from seasoned.core.errors import InputError
from seasoned.core.records import Record
from seasoned.storage.files import sync
from seasoned.storage.vectors.base import Stamp


class Listing(Record):
    shard: UUID = Field(default_factory=uuid4)
    """Its folder's name. Spaces' own names would collide where the file system ignores case."""
    stamp: Stamp


_SPACES = TypeAdapter(dict[str, Listing])
_REMOVED_AT_ONCE = 16 * 2**20


class Catalog:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "spaces.json"
        self._shards = folder / "shards"
        self._shards.mkdir(parents=True, exist_ok=True)
        self.building: Listing | None = None
        """A shard that is not listed yet, and that `save` leaves alone."""
        self._unlisted: set[Path] = set()
        self._lock = FileLock(folder / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another Seasoned process is using {folder}: stop it, or choose another --home."
            ) from None
        try:
            self.spaces: Mapping[str, Listing] = self._read()
            self.save(self.spaces)
        except BaseException:
            self.close()
            raise

    def path(self, listing: Listing) -> Path:
        return self._shards / str(listing.shard)

    def purge_marker(self, listing: Listing) -> Path:
        """A file that exists while the shard holds erased text, or many deleted entries."""
        return self.path(listing).with_suffix(".purge")

    def save(self, spaces: Mapping[str, Listing], tidy: bool = True) -> None:
        """Make these the spaces, durably. With `tidy`, remove every other shard at once."""
        sync(self._shards)
        draft = self._file.with_suffix(".draft")
        draft.write_bytes(_SPACES.dump_json(dict(spaces), indent=2))
        sync(draft)
        draft.replace(self._file)
        self.spaces = spaces
        sync(self._file.parent)
        self._unlisted = set(self._shards.glob("*/")) - {
            self.path(each) for each in (*spaces.values(), self.building) if each
        }
        while tidy and self._unlisted:
            self._remove(self._unlisted.pop())

    @property
    def untidy(self) -> bool:
        return bool(self._unlisted)

    def tidy_a_little(self) -> None:
        """Remove some of an unlisted shard's files, since removing all would hold up reads."""
        shard, removed = min(self._unlisted), 0
        for file in [path for path in shard.rglob("*") if path.is_file()]:
            if removed > _REMOVED_AT_ONCE:
                return
            removed += 512 * file.stat().st_blocks
            file.unlink()
        self._remove(shard)
        self._unlisted.remove(shard)

    def _remove(self, shard: Path) -> None:
        shutil.rmtree(shard)
        shard.with_suffix(".purge").unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.release()

    def _read(self) -> dict[str, Listing]:
        if not self._file.exists() and not any(self._shards.glob("*/")):
            return {}
        try:
            return _SPACES.validate_json(self._file.read_bytes())
        except (FileNotFoundError, ValidationError):
            raise InputError(
                f"{self._file} is missing, damaged or from a later release: "
                "restore it from a backup, or upgrade Seasoned."
            ) from None
