"""Decoding and showing text that came from a file."""

import json


def decode_text(raw: bytes, errors: str = "strict") -> str:
    """The text of a file that a user wrote: UTF-8, -16 or -32, with or without byte order mark."""
    return raw.decode(json.detect_encoding(raw), errors)


def printable(text: object) -> str:
    """With control characters and stray bytes spelled out. Line breaks stay."""
    raw = str(text)
    if raw.isprintable():
        return raw
    return "".join(map(_printable_character, raw))


def _printable_character(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return ascii(character)[1:-1]  # without the quotes


def one_line(text: object) -> str:
    return printable(text).replace("\n", "\\n")


def lower_case(choice: str | None) -> str | None:
    """Anything but text stays, so that the caller's check can name it."""
    return choice.lower() if isinstance(choice, str) else choice
