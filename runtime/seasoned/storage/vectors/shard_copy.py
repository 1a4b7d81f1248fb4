"""Copying a shard's live entries to a new shard, a page at a time, while it stays in use.

Edge keeps overwritten and deleted text in its log and its payload pages. The copy has none of it.
Edge's own compaction is not used, since no read gets in until it has copied everything.
"""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from seasoned.storage.vectors.catalog import Listing
from seasoned.storage.vectors.shard import Shard

PAGE = 64
_STEPS_PER_FLUSH = 16

log = logging.getLogger(__name__)


class ShardCopy:
    def __init__(self, space: str, listing: Listing, path: Path) -> None:
        self.space, self.listing, self._path = space, listing, path
        self.purge_again = False
        """Whether something was erased after the copy began, which the copy may then hold."""
        Shard.build(path, listing.stamp.dimensions)
        self.target = Shard(path)
        self._start: str | None = None
        self._scanned, self._steps = False, 0
        self._changed: set[str] = set()

    def note_changes(self, ids: Iterable[str]) -> None:
        self._changed.update(ids)

    def step(self, source: Shard) -> bool:
        """Copy one page. True once the copy equals the source, and is on the disk."""
        if not self._scanned:
            page = source.scan((), PAGE, self._start, whole=True)
            self.target.write(page.entries, overwrite=False)
            self._start, self._scanned = page.next, page.next is None
        elif ids := [self._changed.pop() for _ in range(min(len(self._changed), 8 * PAGE))]:
            self.target.delete(ids)
            self.target.write(source.get(ids, whole=True), overwrite=False)
        done, self._steps = self._scanned and not self._changed, self._steps + 1
        if done or self._steps % _STEPS_PER_FLUSH == 0:  # One flush of it all would take long.
            self.target.flush()
        return done

    def discard(self) -> None:
        try:
            self.target.close()
        except Exception:  # Edge raises nothing narrower. It is closed already, or has failed.
            log.debug("The discarded copy did not close.", exc_info=True)
        shutil.rmtree(self._path, ignore_errors=True)
