"""Carry a slow scan's findings over to the next process, through the index cache."""

import time
from contextlib import suppress

import numpy as np

from ..errors import UNREADABLE
from ..sources.waiting import Pace
from ..storage.base import Store, decode, encode
from ..storage.bookmark import Bookmark
from . import cache_folder
from .journal import Journal
from .scan import RUN_START, Scan

# Looking into the cache takes imports, which a quick scan should not pay for.
LOOK_AFTER_SECONDS = 0.25
SAVE_AFTER_SECONDS = 0.5
# Fewer steps than this, if they were all that was new, are read again by the next process.
FEWEST_STEPS = 16
_ODD_ENTRY = (LookupError, TypeError, ValueError, OverflowError, AttributeError)


def is_of_use(store: Store) -> bool:
    return len(store) > FEWEST_STEPS and not cache_folder.is_off()


class ScanMemory:
    """It lasts for the scan that opens a series."""

    def __init__(self, store: Store, scan: Scan, pace: Pace) -> None:
        """`pace` has watched the opening so far."""
        self._store, self._scan = store, scan
        self._started = time.monotonic()
        self._has_looked = False
        # So many steps come from the cache.
        self.recalled = 0
        self._journal = scan.journal = Journal()
        if pace.has_waited():
            self._recall()

    def replay(self, positions: range) -> int:
        """How many of these steps the scan has taken from the cache, from the first on."""
        if not self._has_looked and time.monotonic() - self._started >= LOOK_AFTER_SECONDS:
            self._recall()
        run = self._journal.run_at(positions.start, min(positions.stop, self.recalled))
        return 0 if run is None else self._scan.take_run(positions.start, run)

    def _recall(self) -> None:
        self._has_looked = True
        entry = cache_folder.load(self._store.path)
        if entry is None:
            return
        facts, arrays = entry
        with suppress(*_ODD_ENTRY, *UNREADABLE):
            kinds = [int(kind, 16) for kind in facts["kinds"]]
            journal = Journal.of(arrays.pop("numbers"), arrays.pop("codes"), kinds)
            names = [encode(name) for name in facts["names"]]
            bookmark = Bookmark(facts["steps"], facts["store"], arrays)
            is_usable = (
                facts["scan"] == self._scan.describe()
                and len(journal) <= bookmark.steps
                and not (facts["closed"] and self._goes_on_in_same_run(bookmark.steps))
                and self._store.accept(bookmark)
                and self._scan.adopt_names(names)
            )
            if is_usable:
                self._journal = self._scan.journal = journal
                self.recalled = len(journal)

    def _goes_on_in_same_run(self, steps: int) -> bool:
        """Only an appending run can follow a closed series. Anything else is a longer rerun."""
        if len(self._store) <= steps:
            return False
        return self._store.step(steps).attribute("", RUN_START) is None

    def finish(self, steps: int) -> None:
        """The scan has taken so many steps, and the store has been found to be still the same."""
        self._scan.journal, journal = None, self._journal
        was_slow = time.monotonic() - self._started >= SAVE_AFTER_SECONDS
        if not was_slow or len(journal) - self.recalled < FEWEST_STEPS:
            return
        bookmark = self._store.bookmark(steps)
        if bookmark is None:
            return
        facts = {
            "steps": bookmark.steps,
            "closed": self._store.writer_closed,
            "store": bookmark.facts,
            "scan": self._scan.describe(),
            "names": [decode(name) for name in self._scan.names()],
            "kinds": [f"{kind:x}" for kind in journal.kinds],
        }
        arrays: dict[str, np.ndarray] = {
            "numbers": np.frombuffer(journal.numbers, np.uint64),
            "codes": np.frombuffer(journal.codes, np.uint32),
        }
        cache_folder.save(self._store.path, facts, bookmark.arrays | arrays)
