"""Follow a real writer, and print the lag and the memory: python live_lag.py PATH ENCODING STEPS"""

import multiprocessing
import statistics
import sys
import time
from typing import Any

from support import monitor

import openpmd_stream as ops


def write(path: str, encoding: str, ended: Any) -> None:
    def log(step: int) -> None:
        ended[step] = time.monotonic()

    monitor.write(path, len(ended), encoding=encoding, delay=0.002, log=log)


def megabytes() -> float:
    with open("/proc/self/status") as file:
        return int(file.read().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


def main(path: str, encoding: str, steps: int) -> None:
    ended = multiprocessing.RawArray("d", steps)
    writer = multiprocessing.Process(target=write, args=(path, encoding, ended))
    writer.start()
    delivered, memory = [], []
    for iteration in ops.follow(path, timeout=3):
        delivered.append(time.monotonic())
        assert monitor.check(iteration) == len(delivered) - 1
        if len(delivered) in (steps // 10, steps):
            memory.append(megabytes())
    writer.join()
    lags = [1e3 * (got - end) for got, end in zip(delivered, ended, strict=True)]
    print(
        f"{statistics.median(lags):.0f} ms | {statistics.quantiles(lags, n=100)[-1]:.0f} ms | "
        f"{memory[0]:.1f} MB | {memory[1]:.1f} MB"
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
