"""The two shapes of a copy: a file for each iteration, or one file for all.

A sink knows what lies at its destination, and how iterations get there safely. It may import the
writers, drafts and comparisons of conversion, and the packages below that.
"""

from ...index.pattern import Pattern
from ..options import Target
from ..writers.codecs import codec_for
from .base import Sink
from .file_set import FileSet
from .single_file import SingleFile

__all__ = ["Sink", "sink_for"]


def sink_for(
    target: Target, shard: tuple[int, int] | None = None, may_be_unfinished: bool = True
) -> Sink:
    """One file that does not have its name yet counts only if it `may_be_unfinished`."""
    codec_for(target)  # it may refuse, which must come before anything is removed or written
    if isinstance(target.place, Pattern):
        return FileSet(target, target.place, shard)
    return SingleFile(target, may_be_unfinished)
