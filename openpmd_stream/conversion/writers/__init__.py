"""One writer for each way of making a file. Each takes a draft that `prepare` has fitted to it.

A writer is a module with `write(draft, path, target)`. It may import the drafts and options of
conversion, and the packages below that.
"""

import importlib
from functools import cache

from ...standard.content import Content
from ..draft import Draft, make_draft
from ..fit import fit
from ..ledger import name_what_is_missing
from ..options import Target


@cache
def _has_adios2() -> bool:
    try:
        importlib.import_module("adios2.bindings")
    except ImportError:
        return False
    return True


def choose_writer(target: Target) -> str:
    if target.format == "hdf5":
        return "hdf5"
    # PyPI's adios2 has no compressors, and no wheel beyond Linux on x86-64.
    return "adios" if not target.compress and _has_adios2() else "api"


def prepare(content: Content, target: Target, writer: str) -> Draft:
    draft = make_draft(content, target)
    name_what_is_missing(content, draft, target.paths)
    fit(draft, target.format)
    if writer == "api":
        from .api_limits import fit_to_api

        fit_to_api(draft)
    return draft


def write(draft: Draft, path: str, target: Target, writer: str) -> None:
    importlib.import_module(f".{writer}", __name__).write(draft, path, target)
