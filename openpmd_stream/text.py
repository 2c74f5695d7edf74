"""Showing text that came from a file."""


def printable(text: object) -> str:
    """With control characters and stray bytes spelled out. Line breaks stay."""
    raw = str(text)
    if raw.isprintable():
        return raw
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in raw)


def one_line(text: object) -> str:
    return printable(text).replace("\n", "\\n")
