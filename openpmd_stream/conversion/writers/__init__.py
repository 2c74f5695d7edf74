"""One appender for each library. Each takes drafts that `prepare` has coerced to its limits.

A copy in one file is one appender, and a member of a file-based copy is an appender with one step.
It may import the drafts and options of conversion, and the packages below that.
"""

import importlib
from contextlib import closing
from functools import cache
from typing import Protocol

from ...core.loader import Loader
from ...real_api import real_openpmd_api
from ..coerce import coerce, coerce_to_variable_based
from ..cropping import crop
from ..draft import Draft, make_draft
from ..layout_plan import plan_from
from ..losses import name_what_is_missing
from ..options import FieldChoice, ParticleChoice, PathFilter, Target
from ..salvage import leave_out_damage
from .codecs import codec_for


class Appender(Protocol):
    def append(self, draft: Draft) -> None:
        """If the source fails in this, close the writer and take the iteration back."""

    def flush(self) -> None:
        """Let a reader see all that was appended."""

    def close(self) -> None: ...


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


def library_for(target: Target) -> str:
    """Who writes the copy, such as "h5py 3.16.0 with gzip"."""
    writer = choose_writer(target)
    if writer == "api":
        name, module = "openpmd-api", real_openpmd_api()
    else:
        name = "h5py" if writer == "hdf5" else "adios2"
        module = importlib.import_module(name)
    codec = codec_for(target)
    return f"{name} {module.__version__}" + (f" with {codec}" if codec else "")


def prepare(loader: Loader, target: Target, writer: str, is_thorough: bool = False) -> Draft:
    """If it `is_thorough`, it reads every value to find what is damaged."""
    content = loader.content()
    is_as_stored = target._replace(paths=PathFilter()).keeps_everything and writer != "api"
    gets_mark = any(n <= content.number for n in target.new_ids) or target.damage_in(content.number)
    if is_thorough or gets_mark or not (is_as_stored and content.shares_outline):
        return _prepare_in_full(loader, target, writer, is_thorough)
    if target.damage:  # it is that of other iterations, and too long for a key
        target = target._replace(damage=())
    plan = content.outline.plans.get(target)
    draft = plan.draft(content) if plan else None
    if draft is None:
        draft = _prepare_in_full(loader, target, writer, False)
        if plan := plan_from(content, draft, target):
            content.outline.plans.put(target, plan)
    return draft


def _prepare_in_full(loader: Loader, target: Target, writer: str, is_thorough: bool) -> Draft:
    content = loader.content()
    draft = make_draft(content, target)
    name_what_is_missing(content, draft, target.paths)
    leave_out_damage(draft, loader, target, is_thorough)
    if target.fields != FieldChoice():
        crop(draft, loader, target)
    if target.particles != ParticleChoice():
        from ..thinning import thin  # here, since it brings pandas

        thin(draft, loader, target)
    if target.is_variable_based:
        coerce_to_variable_based(draft)
    coerce(draft, target.format)
    if writer == "api":
        from .api_limits import coerce_to_api

        coerce_to_api(draft)
    return draft


def appender(path: str, target: Target, iterations: int) -> Appender:
    """`path` holds so many already. With none, it is made."""
    module = importlib.import_module(f".{choose_writer(target)}", __name__)
    found: Appender = module.Appender(path, target, iterations)
    return found


def write(draft: Draft, path: str, target: Target) -> None:
    """A member of a file-based copy."""
    with closing(appender(path, target, 0)) as member:
        member.append(draft)
