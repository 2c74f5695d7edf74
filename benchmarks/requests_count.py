"""Print the reads, bytes and opens that listing and reading cost: python requests_count.py PATH"""

import sys

import openpmd_stream as ops

opens = 0


def count_opens(event: str, _: object) -> None:
    global opens
    opens += event == "open"


def counters() -> tuple[int, int, int]:
    with open("/proc/self/io") as file:
        fields = dict(line.split(":") for line in file)
    return int(fields["syscr"]), int(fields["rchar"]), opens


def read_all(series: ops.Series) -> int:
    return sum(
        one[...].nbytes for it in series for one in it.components().values() if not one.constant
    )


def main(path: str) -> None:
    read_all(ops.open(path).select(stop=2))  # so that imports are not counted
    sys.addaudithook(count_opens)
    start = counters()
    series = ops.open(path)
    outputs, listed = len(series), counters()
    view = ops.open(path).select(every=50)
    opened = counters()
    data = read_all(view)
    end, taken = counters(), len(view)
    listing = [(b - a) / outputs for a, b in zip(start, listed, strict=True)]
    reads, size, files = ((b - a) / taken for a, b in zip(opened, end, strict=True))
    print(
        f"{listing[0]:.1f} reads, {listing[1] / 1e3:.1f} kB, {listing[2]:.1f} opens | "
        f"{reads:.1f} reads, {(size - data / taken) / 1e3:.1f} kB, {files:.1f} opens"
    )


if __name__ == "__main__":
    main(sys.argv[1])
