"""Convert a series on a Dask cluster, then verify the whole copy there."""

import argparse
import sys

from distributed import Client

import openpmd_stream as ops


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("dest", help="such as out/monitor_%%06T.bp5; all workers must see it")
    parser.add_argument("--scheduler-file", help="without it, local workers are started")
    parser.add_argument("--workers", type=int, default=2, help="how many local workers")
    arguments = parser.parse_args()

    if arguments.scheduler_file:
        client = Client(scheduler_file=arguments.scheduler_file)
    else:
        # The work holds Python's lock, so processes help and threads do not.
        client = Client(
            n_workers=arguments.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
        )
    with client:
        print(ops.convert(arguments.source, arguments.dest, resume=True, executor=client))
        try:
            print(ops.verify(arguments.source, arguments.dest, executor=client))
        except ops.VerificationError as error:
            print(error)
            return 3 if error.report.lost else 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ops.Error as error:
        sys.exit(f"Error: {error}")
