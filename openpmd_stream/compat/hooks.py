"""What `install` does to openpmd-api, its commands, openPMD-viewer and h5py as they are imported.

wrapt has such import hooks too, but importing it takes longer than starting Python.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# By module name. Each is removed when it runs.
_pending: dict[str, Callable[[ModuleType], None]] = {}
# The modules of openpmd-api's commands, and their hooks in tools.py.
_TOOLS = {"openpmd_api.ls.__main__": "patch_ls", "openpmd_api.pipe.__main__": "patch_pipe"}


def register() -> None:
    """A hook runs when its module has been imported, which may be at once."""
    _pending.update(openpmd_api=_replace_api, openpmd_viewer=_patch_viewer, h5py=_patch_h5py)
    _pending.update(dict.fromkeys(_TOOLS, _patch_tool))
    sys.meta_path.insert(0, _Finder())
    for name in list(_pending):
        if sys.modules.get(name) is not None:
            _run_hook(sys.modules[name], name)


def _run_hook(module: ModuleType, name: str) -> None:
    if hook := _pending.pop(name, None):
        hook(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _pending:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:  # a mere folder of that name has none
                    spec.loader = _HookedLoader(spec)  # type: ignore[assignment]
                return spec
        return None


class _HookedLoader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def get_code(self, name: str) -> Any:
        """`python -m` runs this code and imports nothing, so no hook would run."""
        if name not in _TOOLS:
            return self._loader.get_code(name)
        return compile(f"from {name} import main\nraise SystemExit(main())", f"<{name}>", "exec")

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _run_hook(module, self._spec.name)


def _replace_api(real: ModuleType) -> None:
    ours = importlib.import_module(f"{__package__}.openpmd_api")
    vars(ours)["__wrapped__"] = real
    sys.modules["openpmd_api"] = ours


def _patch_viewer(viewer: ModuleType) -> None:
    importlib.import_module(f"{__package__}.viewer_reader").use_everywhere(viewer)


def _patch_tool(module: ModuleType) -> None:
    getattr(importlib.import_module(f"{__package__}.tools"), _TOOLS[module.__name__])(module)


def _patch_h5py(h5py: ModuleType) -> None:
    """Our readers must know when the script opens a file for writing."""
    theirs = h5py.File.__init__

    @functools.wraps(theirs)
    def __init__(file: Any, name: Any, mode: Any = "r", *more: Any, **named: Any) -> None:
        is_path = isinstance(name, str | bytes | os.PathLike)
        # Without openpmd-api there is no reader, and the script may still have to set it up.
        if mode == "r" or not is_path or "openpmd_api" not in sys.modules:
            theirs(file, name, mode, *more, **named)
            return
        from ..guarding.open_series import Files, open_writer, readers_of

        files = Files(os.path.abspath(os.fsdecode(name)))
        is_read = bool(readers_of(files))

        def opened() -> Any:
            if mode == "w" and is_read and not more and named.get("driver") is None:
                _require_unlocked(h5py, name, named)
            theirs(file, name, mode, *more, **named)
            return file

        open_writer(files, False, opened)

    h5py.File.__init__ = __init__


def _require_unlocked(h5py: ModuleType, name: Any, named: dict[str, Any]) -> None:
    """Mode "w" empties a file before it finds it locked."""
    try:
        h5py.File(name, "r+", locking=named.get("locking")).close()
    except BlockingIOError:
        raise
    except OSError:
        pass  # it is missing or no HDF5 file, and "w" takes both
