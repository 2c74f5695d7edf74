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
# Compressed ones too, so that they are refused for the right reason.
_TAR_ENDING = re.compile(r"[^/]\.(tar(\.(gz|bz2|xz|zst))?|tgz)(?=/|$)")
# What is left of a URL that has been through pathlib, or was pasted with a blank before it.
_MANGLED = re.compile(r"\s+[a-z]+://|(https?|tar):/(?!/)", re.IGNORECASE)

Options = Mapping[str, Any]


def is_url(text: str) -> bool:
    """Raises for a mangled one, since a message about a missing path would show its secrets."""
    if _MANGLED.match(text):
        raise ArgumentError("Give a URL as a plain str, not as a Path, and with nothing before it.")
    return _PROTOCOL.match(text) is not None


def parse(text: str, options: Options, hints: FolderHints) -> str:
    """For a text that `is_url`. The result is a plain path if that is what the URL stands for."""
    first, is_chained, rest = text.partition("::")
    if not (is_chained and first.lower().startswith("tar://")):
        return into_archive(_outside_archives(text, options, hints))
    from .tar import Tar

    archive = _outside_archives(rest, options, hints)
    return Url(Tar(archive), str(archive), first.partition("://")[2])


def _outside_archives(text: str, options: Options, hints: FolderHints) -> str:
    if not is_url(text):
        return os.path.abspath(os.path.expanduser(text))
    first, is_chained, rest = text.partition("::")
    protocol, _, inner = first.partition("://")
    protocol = protocol.lower()
    if protocol in ("http", "https"):
        from .http import http_url

        return http_url(text, _options_for(protocol, options), hints)
    if protocol == "file" and not is_chained:
        return os.path.abspath(inner)
    from .other import other_url

    outer = without_secrets(rest).rstrip("/") if is_chained else None
    return other_url(text, outer, without_secrets(first), options)


def into_archive(path: str) -> str:
    """A path through a file whose name ends in .tar goes on inside it. Others stay as they are."""
    text = path.inner if isinstance(path, Url) else path.replace(os.sep, "/")
    for match in _TAR_ENDING.finditer(text):
        start, inner = text[: match.end()], text[match.end() :]
        archive = (
            Url(path.place, path.root, start) if isinstance(path, Url) else path[: match.end()]
        )
        if is_regular(archive):
            from .tar import Tar

            return Url(Tar(archive), str(archive), inner)
    return path


def without_secrets(url: str) -> str:
    return _USER.sub("", _QUERY.sub("", _USER.sub("", url)))


def _options_for(protocol: str, options: Options) -> Options:
    """In a chain of URLs, fsspec has each protocol's options under its name."""
    own = options.get(protocol, options)
    if not isinstance(own, Mapping):
        raise ArgumentError(f"storage_options[{protocol!r}] must be a dict of options.")
    return own
