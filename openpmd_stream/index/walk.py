"""Take a scan through a store's steps, reading as few of them as possible, one by one."""

import bisect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack

from ..sources.ahead import kept_helpers
from ..sources.waiting import Pace
from ..storage.base import Store
from .memory import ScanMemory
from .scan import Scan

# Fewer steps are read one by one.
FEW_STEPS = 8


def walk(
    store: Store,
    scan: Scan,
    positions: range,
    faults: Mapping[int, str],
    take: Callable[[int, str | None], None],
    pace: Pace,
    memory: ScanMemory | None = None,
) -> Iterator[int]:
    """Yields how far it has come. `take` reads one step, and is given its fault if one is known."""
    # These are read on their own, whatever else is known of them.
    barriers = sorted({*faults, *store.doubtful_steps(positions), positions.stop})
    position, is_slow = positions.start, False
    with ExitStack() as fetching:
        while position < positions.stop:
            stretch = range(position, barriers[bisect.bisect_left(barriers, position)])
            taken = 0 if memory is None else memory.replay(stretch)
            is_recalled = memory is not None and position < memory.recalled
            if not is_recalled and len(stretch) > FEW_STEPS:
                if not is_slow and pace.is_slow():
                    is_slow = True
                    fetching.enter_context(kept_helpers())
                    fetching.callback(store.drop_fetched)
                taken = scan.take_usual(stretch, is_slow)
            if not taken:
                take(position, faults.get(position))
            position += taken or 1
            yield position
