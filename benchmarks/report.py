"""Print results as Markdown tables."""

from harness import Result

COMPARISON = "Work | Ours | Peer | Its result | Faster | Less memory | Target"


def table(title: str, header: str) -> None:
    print(f"\n### {title}\n\n| {header} |\n|{'---|' * (header.count('|') + 1)}")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare(
    work: str, ours: Result, peer: str, theirs: Result, speed: float, memory: float = 0
) -> None:
    faster, smaller = theirs.seconds / ours.seconds, theirs.megabytes / ours.megabytes
    target = f"{speed:g}x" + (f", {memory:g}x" if memory else "")
    verdict = "met" if faster >= speed and smaller >= memory else "**missed**"
    row(work, ours, peer, theirs, f"{faster:.3g}x", f"{smaller:.3g}x", f"{target}: {verdict}")
