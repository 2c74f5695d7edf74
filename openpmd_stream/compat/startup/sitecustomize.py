"""Python imports this as it starts, since `run` and `install` put its folder on PYTHONPATH.

So a script is started by Python itself, and not by us, and its workers are set up as it is. Any
other Python that the script starts gets here too, and is left as it was.
"""

import importlib
import json
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _install() -> None:
    message = json.loads(os.environ.get("OPENPMD_STREAM_RUN", "{}"))
    if message.get("prefix") != sys.prefix:
        return
    # The package may be a checkout, which only the command's working folder had led to.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(_HERE))))
    try:
        compat = importlib.import_module("openpmd_stream.compat")
    finally:
        sys.path.pop()
    compat.install(**message["settings"])
    if message["process"] == os.getpid():
        importlib.import_module("atexit").register(compat.settings.report_unused_redirects)


def _import_the_one_that_this_hides() -> None:
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    _install()
    _import_the_one_that_this_hides()
