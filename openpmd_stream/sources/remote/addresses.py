"""From a URL as fsspec spells it, or a path that leads into a tar archive, to a `Url`."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ...errors import ArgumentError
from ..paths import is_regular
from ..url import Url
from .hints import FolderHints

_PROTOCOL = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
# What may be secret: a user with a password, and a query or fragment.
_USER = re.compile(r"(?<=://)[^/]*@")
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_IN_TAR = re.compile(r"(.*?[^/]\.tar)(/.*)?", re.DOTALL)

Options = Mapping[str, Any]


def is_url(text: str) -> bool:
    return _PROTOCOL.match(text) is not None


def parse(text: str, options: Options, hints: FolderHints) -> str:
    """For a text that `is_url`. The result is a plain path if that is what the URL stands for."""
    first, is_chained, rest = text.partition("::")
    protocol, _, inner = first.partition("://")
    protocol = protocol.lower()
    if protocol in ("http", "https"):
        from .http import http_url

        return into_archive(http_url(text, _options_for(protocol, options), hints))
    if protocol == "tar" and is_chained:
        from .tar import Tar

        archive = _whole_file(rest, options, hints)
        return Url(Tar(archive), str(archive), inner)
    if protocol == "file" and not is_chained:
        return into_archive(os.path.abspath(inner))
    from .other import other_url

    outer = without_secrets(rest).rstrip("/") if is_chained else None
    return into_archive(other_url(text, outer, without_secrets(first), options))


def _whole_file(text: str, options: Options, hints: FolderHints) -> str:
    if not is_url(text):
        return os.path.abspath(os.path.expanduser(text))
    path = parse(text, options, hints)
    return path.place.archive if isinstance(path, Url) and hasattr(path.place, "archive") else path


def into_archive(path: str) -> str:
    """A path through a file whose name ends in .tar goes on inside it. Others stay as they are."""
    match = _IN_TAR.fullmatch(path.inner if isinstance(path, Url) else path)
    if match is None:
        return path
    archive = Url(path.place, path.root, match[1]) if isinstance(path, Url) else match[1]
    if not is_regular(archive):
        return path
    from .tar import Tar

    return Url(Tar(archive), str(archive), match[2] or "")


def without_secrets(url: str) -> str:
    return _USER.sub("", _QUERY.sub("", _USER.sub("", url)))


def _options_for(protocol: str, options: Options) -> Options:
    """In a chain of URLs, fsspec has each protocol's options under its name."""
    own = options.get(protocol, options)
    if not isinstance(own, Mapping):
        raise ArgumentError(f"storage_options[{protocol!r}] must be a dict of options.")
    return own
