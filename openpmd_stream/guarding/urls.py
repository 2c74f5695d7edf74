"""A script's path may be a URL with secrets. Importing this loads no heavy library."""

from ..sources.remote.addresses import is_url, without_secrets

__all__ = ["is_url", "shown"]


def shown(path: str) -> str:
    """`path` for a message. Raises for a mangled URL, whose secrets cannot be told."""
    return without_secrets(path) if is_url(path) else path
