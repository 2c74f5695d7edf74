"""Keep the secrets on the command line out of messages, also where they are in the wrong place.

A series' path has none once it is parsed. But click, and an option that takes a plain file name,
repeat what was typed.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..errors import AccessError

OPTION = "--storage-option"
_MASK = "***"


def concealed(text: str, words: Sequence[str]) -> str:
    """The text without the secrets among the `words` of the command line."""
    if not any(word.startswith(OPTION) or ":/" in word for word in words):
        return text
    from ..sources.remote.addresses import secrets_in

    in_urls = {secret for word in words for secret in secrets_in(word)}
    for secret in sorted(in_urls, key=len, reverse=True):
        text = re.sub(_spellings(secret), "", text)
    for word in sorted(set(_secret_words(words)), key=len, reverse=True):
        text = re.sub(rf"(?<![\w-]){_spellings(word)}(?![\w-])", _MASK, text)
    return text


def _spellings(text: str) -> str:
    """A pattern for it as typed, as `repr` shows it, and as part of a normalised path."""
    forms = {text, repr(text)[1:-1], repr(text + '"')[1:-2], re.sub("/+", "/", text).rstrip("/")}
    return f"(?:{'|'.join(map(re.escape, sorted(filter(None, forms), key=len, reverse=True)))})"


def _secret_words(words: Sequence[str]) -> Iterator[str]:
    """Each storage option, and what a blank without quotes may have split off a secret."""
    for at, word in enumerate(words):
        rest = words[at + 1 :]
        if word.startswith(f"{OPTION}=") or (word and at and words[at - 1] == OPTION):
            pair = word.removeprefix(f"{OPTION}=")
            yield from filter(None, [pair, *rest[:1]] if lacks_credentials(pair) else [pair])
            yield from _strays(rest)
        elif ":/" in word and "?" in word:
            yield from _strays(rest)


def lacks_credentials(pair: str) -> bool:
    """Whether it is an Authorization header that ends after its scheme."""
    return bool(re.fullmatch(r"(?i)[^=]*authorization=(bearer|basic|token|digest|negotiate)", pair))


def _strays(words: Sequence[str]) -> Iterator[str]:
    """Those before the next option that do not look like a series or a file to write."""
    from ..sources.paths import exists
    from ..storage.formats import BINARY_SUFFIXES, TEXT_SUFFIXES

    suffixes = (*BINARY_SUFFIXES, *TEXT_SUFFIXES, ".pmd", ".sst", ".tar", ".parquet", ".csv")
    for word in itertools.takewhile(lambda word: not word.startswith("-"), words):
        is_path = "://" in word or word.rstrip("/").endswith(suffixes)
        with suppress(AccessError):
            is_path = is_path or exists(word)
        if word and not is_path:
            yield word
