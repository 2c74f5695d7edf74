"""Follow a series while a simulation writes it.

`arrivals` has the polling loop, and `files` and `stream` say how it looks for news. `follower` is
what users get, and `unindexed` finds the outputs that BP4 leaves out of its index. It may import
series.py and the packages below that.
"""

from .follower import Follower, follow

__all__ = ["Follower", "follow"]
