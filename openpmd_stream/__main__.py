"""The entry point of the openpmd-stream command."""

import sys


def main() -> None:
    words = sys.argv[1:]
    # `run SCRIPT` has nothing to parse, and importing click takes as long as starting Python.
    if len(words) > 1 and words[0] == "run" and not words[1].startswith("-"):
        from .compat import launch, settings

        launch.start(words[1], words[2:], settings.RunSettings())
    from . import cli

    cli.main()


if __name__ == "__main__":
    main()
