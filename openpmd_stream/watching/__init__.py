"""What `watch` does, apart from printing: the rows of a running series, and the alarm on them.

`watch` leads from a run's outputs to the rows, `columns` says which columns those have, and `alarm`
judges them. It knows no terminal. It may import beam, live and the packages below those.
"""

from .watch import Listener, Watch, WatchOptions

__all__ = ["Listener", "Watch", "WatchOptions"]
