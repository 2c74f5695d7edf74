"""Follow a series while it is written."""

from .follower import Follower, follow

__all__ = ["Follower", "follow"]
