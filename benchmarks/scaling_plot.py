"""Draw time and memory against turns: python scaling_plot.py FILE JSON"""

import json
import sys

from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#D55E00", "#009E73")


def main(file: str, curves: dict[str, list[list[float]]]) -> None:
    figure = Figure(figsize=(9, 3.6), dpi=100, layout="constrained")
    figure.suptitle("Reading every 50th turn of a BP5 group-based monitor")
    for column, axes in enumerate(figure.subplots(1, 2), 1):
        for (name, points), colour in zip(curves.items(), COLOURS, strict=True):
            turns, values = ([point[k] for point in points] for k in (0, column))
            axes.loglog(turns, values, "o-", color=colour, label=name)
        axes.set(xlabel="turns in the series", ylabel=("time [s]", "peak memory [MB]")[column - 1])
        axes.grid(alpha=0.25)
        axes.legend()
    figure.savefig(file)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
