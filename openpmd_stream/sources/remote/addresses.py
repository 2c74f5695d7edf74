"""From a URL as fsspec spells it, or a path that leads into a tar archive, to a `Url`."""

import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from ...errors import ArgumentError
from ..paths import exists, is_regular
from ..url import Url
from .status import FolderHints

# In a chain, fsspec's caches need no "://".
_PROTOCOL = re.compile(r"([a-z]\w+::)*[a-z][\w+.-]+://", re.IGNORECASE)
# What may be secret: a user with a password, and a query or fragment.
_USER = re.compile(r"(?<=://)[^/]*@")
_QUERY = re.compile(r"[?#].*", re.DOTALL)
# A "/" or "::" in a password would turn the rest of it into a path.
_SPLIT_PASSWORD = re.compile(r"://[^/@]*:[^/@]*::[^/]*@")
_AT_IN_PATH = re.compile(r"://[^/]*:[^/]*/[^?#]*@")
# The same secrets in any text, even one whose slashes are not those of a URL.
_ANY_USER = re.compile(r"(?:\w\w:/+|^//)([^/]*:(?:(?!::\w+:/).)*@|[^/]*@)", re.DOTALL)
_ANY_QUERY = re.compile(r"\w\w:/.*?([?#].+)", re.DOTALL)
# Compressed ones too, so that they are refused for the right reason.
_TAR_ENDING = re.compile(r"[^/]\.(tar(\.(gz|bz2|xz|zst))?|tgz)(?=/|$)")
# What is left of a URL that has been through pathlib, or was pasted with a blank before it.
_MANGLED = re.compile(r"\s+(\w+::)*[\w+.-]+://|(\w+::)*(https?|tar):/(?!/)", re.IGNORECASE)
# A password or a query in what is no URL, up to the end of its name.
_STRAY_SECRET = re.compile(r"((\w\w:/+|^//|^(?=[\w.-]{2}))[^/\\:]*:[^/\\]*@|\?[\w.-]+=)[^/]*")

Options = Mapping[str, Any]


def is_url(text: str) -> bool:
    """Raises for a mangled one, since a message about a missing path would show its secrets."""
    if _MANGLED.match(text):
        raise ArgumentError("Give a URL as a plain str, not as a Path, and with nothing before it.")
    if _PROTOCOL.match(text):
        return True
    _refuse_stray_secret(text)
    return False


def _refuse_stray_secret(text: str) -> None:
    stray = _STRAY_SECRET.search(text)
    if stray and ("\0" in text or not exists(text[: stray.end()])):
        raise ArgumentError(
            "The path does not exist, and looks like a URL with a password or a query. Give a URL "
            "as a plain str that starts with its protocol, as in https://."
        )


def parse(text: str, options: Options, hints: FolderHints) -> str:
    """For a text that `is_url`. The result is a plain path if that is what the URL stands for."""
    if _SPLIT_PASSWORD.search(text) or any(map(_AT_IN_PATH.search, text.split("::"))):
        raise ArgumentError(
            "It is unclear where the URL's password ends. Write /, : and # in a password as %2F, "
            "%3A and %23, and @ in a path as %40. Or give the password as a storage option."
        )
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
    protocol, has_path, inner = first.partition("://")
    if not has_path:
        raise ArgumentError(
            f"{without_secrets(text)} starts with {protocol}::, but a series is read in place, and "
            "not through one of fsspec's caches. Leave that out."
        )
    protocol = protocol.lower()
    if protocol in ("http", "https"):
        from .http import http_url

        return http_url(text, _options_for(protocol, options), hints)
    if protocol == "file" and not is_chained:
        _refuse_stray_secret(inner)
        return os.path.abspath(inner)
    from .other import other_url

    outer = without_secrets(rest).rstrip("/") if is_chained else None
    url = other_url(text, outer, without_secrets(first), options)
    # Some file systems take all of a URL for the path, and a path is shown.
    secrets = [one for one in secrets_in(first) + secrets_in(rest) if re.search("[:=]", one)]
    if any(posixpath.normpath(secret) in url.inner for secret in secrets):
        raise ArgumentError(
            f"fsspec takes the password or the query of {without_secrets(text)} for a part of its "
            "path. Give them as storage options."
        )
    return url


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
    # `parse` refuses a password with a "/", but a URL that is never opened may be shown too.
    url = "::".join(_AT_IN_PATH.sub("://", part) for part in url.split("::"))
    return _USER.sub("", _QUERY.sub("", _USER.sub("", url)))


def secrets_in(text: str) -> list[str]:
    """Each user with a password, and the query, of whatever in the text looks like a URL."""
    return [*_ANY_USER.findall(text), *_ANY_QUERY.findall(text)]


def _options_for(protocol: str, options: Options) -> Options:
    """In a chain of URLs, fsspec has each protocol's options under its name."""
    own = options.get(protocol, options)
    if not isinstance(own, Mapping):
        raise ArgumentError(f"storage_options[{protocol!r}] must be a dict of options.")
    return own
