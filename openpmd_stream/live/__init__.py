"""Follow a series while a simulation writes it.

`arrivals` waits for iterations in files, and `stream_arrivals` for those of an SST stream.
`follower` hands them to the user. `unindexed` finds the outputs that BP4 hides from both. It may
import series.py and the packages below that.
"""

from .follower import Follower, follow

__all__ = ["Follower", "follow"]
