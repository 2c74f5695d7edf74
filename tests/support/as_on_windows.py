"""Run the main job with what our code would find on Windows: python as_on_windows.py SOURCE FOLDER

Only our own imports are affected, since the libraries here were built for Linux. Workers are
spawned, and so begin with this file too.
"""

import builtins
import importlib
import multiprocessing
import pkgutil
import sys

MISSING_MODULES = {"fcntl", "resource", "termios", "pwd", "grp"}
MISSING_NAMES = {
    "os": "pread preadv pwrite fork register_at_fork posix_fadvise sysconf sched_getaffinity "
    "getuid killpg statvfs fdatasync O_NONBLOCK O_DIRECTORY O_NOFOLLOW O_CLOEXEC",
    "signal": "setitimer alarm pthread_sigmask SIGALRM SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1",
    "select": "poll POLLERR POLLHUP",
    "sys": "",
}
OTHER_VALUES = {("sys", "platform"): "win32", ("os", "name"): "nt"}
# These need adios2, are programs, or bring the slow import of openPMD-viewer.
NOT_IMPORTED = ("adios", "adios_steps", "relay", "codec_server", "__main__", "viewer")


class WindowsModule:
    def __init__(self, module):
        vars(self)["_module"] = module

    def __getattr__(self, name):
        if name in MISSING_NAMES[self._module.__name__].split():
            raise AttributeError(f"Windows has no {self._module.__name__}.{name}")
        return OTHER_VALUES.get((self._module.__name__, name)) or getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def import_as_on_windows(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = not level and (globals or {}).get("__name__", "").startswith("openpmd_stream")
    if is_ours and name in MISSING_MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}")
    module = real_import(name, globals, locals, fromlist, level)
    return WindowsModule(module) if is_ours and name in MISSING_NAMES else module


def main(source, folder):
    import openpmd_stream as ops
    from openpmd_stream import cli
    from openpmd_stream.sources import files

    multiprocessing.set_start_method("spawn")
    for module in pkgutil.walk_packages(ops.__path__, "openpmd_stream."):
        if module.name.rpartition(".")[2] not in NOT_IMPORTED:
            importlib.import_module(module.name)
    assert (files._pread, files._preadv) == (files._seek_and_read, files._seek_and_read_into)
    for name in "one.bp5", "one.h5", "m_%T.h5":
        assert ops.convert(source, f"{folder}/{name}").complete
        assert ops.verify(source, f"{folder}/{name}").complete
    sys.argv[1:] = ["convert", source, f"{folder}/m_%T.bp5", "--workers", "2"]
    cli.main()


real_import, builtins.__import__ = builtins.__import__, import_as_on_windows
sys.modules["adios2"] = None
if __name__ == "__main__":
    main(*sys.argv[1:])
