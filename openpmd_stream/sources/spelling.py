"""Paths compared without a request, where taking two for the same does no harm.

To know whether they are the same, use `overlap`.
"""

import unicodedata


def folded(path: str) -> str:
    """Without what some system ignores: case, the kind of slash, and how accents are encoded."""
    return unicodedata.normalize("NFD", path).casefold().replace("\\", "/")


def may_start_with(path: str, prefix: str) -> bool:
    return folded(path).startswith(folded(prefix))
