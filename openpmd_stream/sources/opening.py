"""The source for a path, wherever that lies."""

from .files import File
from .identity import Identity
from .source import Source
from .url import Url


def source_at(path: str, identity: Identity | None = None) -> Source:
    """It makes no request, so the file need not exist yet."""
    if not isinstance(path, Url):
        return File(path, identity)
    from .url_file import UrlFile

    return UrlFile(path, identity)
