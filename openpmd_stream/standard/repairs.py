"""Every repair of a file that bends the standard.

Each edits attributes until openpmd-api accepts them, and calls `note` for what it changed.
A value that had to give way stays beside its replacement as "<name>_original".
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ..storage.base import Attributes, Value
from .names import flat_name

Note = Callable[[str], None]
Editable = dict[str, Value]
GRID = ("geometry", "geometryParameters", "dataOrder", "axisLabels", "gridSpacing",
        "gridGlobalOffset", "gridUnitSI")  # fmt: skip
RECORD = ("unitDimension", "timeOffset")
PATCHES = "particlePatches"
_TEXT = {str, list}
# openpmd-api's mark for an extent that is not known.
_UNDEFINED = 2**64 - 2


def root(attrs: Editable, folders: Mapping[str, str], note: Note) -> Editable:
    text(attrs, note)
    for name, default in ("openPMD", "1.1.0"), ("basePath", "/data/%T/"):
        _string(attrs, name, default, note)
    if attrs["openPMD"].startswith("1.0"):
        # Under 1.0, openpmd-api shows nothing unless both meshes and particles exist.
        _replace(attrs, "openPMD", "1.1.0", note)
    if attrs["basePath"] == "/data":
        attrs["basePath"] = "/data/%T/"  # openpmd-api writes both, for variable-based
    elif attrs["basePath"] != "/data/%T/":
        _replace(attrs, "basePath", "/data/%T/", note)
    extension: Value = attrs.get("openPMDextension")
    if not isinstance(extension, np.unsignedinteger):
        fits = isinstance(extension, np.integer) and 0 <= extension < 2**32
        if not (fits and extension.dtype == np.int64):  # TOML has no other integer
            _replace(attrs, "openPMDextension", np.uint32(extension if fits else 0), note)
    _string(attrs, "iterationEncoding", "groupBased", note)
    for kind, folder in folders.items():
        name = f"{kind}Path"
        if name not in attrs:
            continue
        is_one_name = bool(folder) and "/" not in folder
        if not is_one_name or not isinstance(attrs[name], str):
            _replace(attrs, name, f"{kind}/", note)
        elif attrs[name] != f"{folder}/":
            _replace(attrs, name, f"{folder}/", note, keep=False)
    return attrs


def iteration(attrs: Editable, note: Note) -> None:
    for name, default in ("time", 0.0), ("dt", 1.0), ("timeUnitSI", 1.0):
        _real(attrs, name, default, note)


def raise_to_record(
    attrs: Editable, components: Iterable[Attributes], names: Sequence[str], note: Note
) -> None:
    """Those of `names` that the record lacks are taken from the first component that has them."""
    if all(name in attrs for name in names):
        return  # the usual case, in which the components' attributes need not be read
    for below in components:
        found = [name for name in names if name in below and name not in attrs]
        if found:
            attrs.update({name: below[name] for name in found})
            note(f"{', '.join(found)} stood on a component, and now stand on the record")


def record(attrs: Editable, note: Note, timed: bool = True) -> None:
    dimension = attrs.get("unitDimension")
    if not (isinstance(dimension, np.ndarray) and dimension.shape == (7,)):
        padded = np.zeros(7)
        given = _as_numbers(dimension)
        if given is not None:
            padded[: len(given)] = given[:7]
        _replace(attrs, "unitDimension", padded, note)
    elif dimension.dtype.kind != "f":
        _reals(attrs, "unitDimension", np.zeros(7), note)
    if timed:
        _real(attrs, "timeOffset", 0.0, note)


def component(attrs: Editable, note: Note) -> None:
    _real(attrs, "unitSI", 1.0, note)


def mesh(attrs: Editable, rank: int, version: str, note: Note) -> None:
    _string(attrs, "geometry", "cartesian", note)
    _string(attrs, "dataOrder", "C", note)
    has_mode_axis = attrs["geometry"] == "thetaMode"
    axes = rank - 1 if has_mode_axis else rank
    _labels(attrs, axes, note)
    _reals(attrs, "gridSpacing", np.ones(max(axes, 1)), note)
    _reals(attrs, "gridGlobalOffset", np.zeros(max(axes, 1)), note)
    # 2.0 has a unit for each axis. Before that, a list of one is a scalar in the wrong form.
    units = attrs.get("gridUnitSI")
    is_per_axis = isinstance(units, np.ndarray) and units.size == axes
    if is_per_axis and (axes > 1 or not version.startswith("1.")):
        _reals(attrs, "gridUnitSI", np.ones(axes), note)
    else:
        _real(attrs, "gridUnitSI", 1.0, note)
    for name in "axisLabels", "gridSpacing", "gridGlobalOffset":
        if len(attrs[name]) > max(rank, 1):
            _replace(attrs, name, attrs[name][: max(axes, 1)], note)


def mesh_component(attrs: Editable, rank: int, note: Note) -> None:
    _reals(attrs, "position", np.zeros(max(rank, 1)), note)


def constant(
    attrs: Editable, length: int | None, siblings_shape: tuple[int, ...] | None, note: Note
) -> bool:
    """`length` is the species' number of particles. False if there is no telling the shape."""
    value = attrs["value"]
    if isinstance(value, np.ndarray) and value.size == 1:
        _replace(attrs, "value", value.flat[0], note, keep=False)
    elif not isinstance(value, np.generic):
        return False
    shape = stated_shape(attrs)
    expected = siblings_shape if length is None else (length,)
    has_other_length = length is not None and len(shape or ()) == 1 and shape != expected
    if expected is not None and (shape is None or has_other_length):
        if "shape" in attrs:  # openPMD 2.0 lets a constant leave it to the others
            others = "record" if length is None else "species"
            note(f"the constant's length was not that of its {others}, and now is")
            _set_aside(attrs, "shape")
        shape = expected
    if shape is None:
        return False
    attrs["shape"] = np.array(shape, np.uint64)
    return True


def stated_shape(attrs: Attributes) -> tuple[int, ...] | None:
    """A constant's, unless it is missing or cannot be one."""
    numbers = _as_numbers(attrs.get("shape"))
    lengths = [] if numbers is None else numbers.tolist()
    is_possible = lengths and all(0 <= n < _UNDEFINED and n % 1 == 0 for n in lengths)
    return tuple(map(int, lengths)) if is_possible else None


def text(attrs: Editable, note: Note) -> None:
    for name, value in attrs.items():
        if type(value) in _TEXT and not is_utf8("".join(value)):
            note(f"{name} is not UTF-8; its bytes are kept as surrogate escapes")


def is_utf8(value: str) -> bool:
    return value.isascii() or not any("\udc80" <= letter <= "\udcff" for letter in value)


def looks_like_mesh(attrs: Attributes) -> bool:
    return any(name in attrs for name in GRID)


def lone_species_name(attrs: Attributes, below: Iterable[str]) -> str | None:
    """BeamPhysics files put one species' records directly in the particles group."""
    name = attrs.get("speciesType")
    if isinstance(name, str):
        return flat_name(name.strip()) or "beam"
    return "beam" if {"position/x", "position/z"} & set(below) else None


def _replace(attrs: Editable, name: str, value: Value, note: Note, keep: bool = True) -> None:
    shown = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if name not in attrs:
        note(f"{name} was missing, and is taken as {shown!r}")
    elif keep:
        _set_aside(attrs, name)
        note(f"{name} was not as the standard has it, and is taken as {shown!r}")
    else:
        note(f"{name} had the wrong type or form, and is converted")
    attrs[name] = value


def withdraw(attrs: Editable, name: str) -> None:
    """For an attribute that no longer holds, and has no replacement."""
    _set_aside(attrs, name)
    del attrs[name]


def _set_aside(attrs: Editable, name: str) -> None:
    other = f"{name}_original"
    while other in attrs:
        other += "_original"
    attrs[other] = attrs[name]


def _as_numbers(value: Value) -> np.ndarray | None:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iuf" and value.size:
        return value.ravel()
    return None


def _real(attrs: Editable, name: str, default: float, note: Note) -> None:
    if isinstance(attrs.get(name), np.floating):
        return
    numbers = _as_numbers(attrs.get(name))
    if numbers is None:
        _replace(attrs, name, np.float64(default), note)
    else:
        first = numbers[0] if numbers.dtype.kind == "f" else np.float64(numbers[0])
        _replace(attrs, name, first, note, keep=len(numbers) > 1)


def _reals(attrs: Editable, name: str, default: np.ndarray, note: Note) -> None:
    numbers = _as_numbers(attrs.get(name))
    if numbers is None:
        _replace(attrs, name, default, note)
    elif numbers.dtype.kind != "f":
        _replace(attrs, name, numbers.astype(np.float64), note, keep=False)
    elif attrs[name].ndim != 1:
        attrs[name] = numbers  # BP4 stores a list of one as a scalar, which is no fault


def _string(attrs: Editable, name: str, default: str, note: Note) -> None:
    value = attrs.get(name)
    if isinstance(value, list) and len(value) == 1:
        _replace(attrs, name, value[0].strip(), note, keep=False)
    elif not isinstance(value, str):
        _replace(attrs, name, default, note)
    elif value != value.strip():
        _replace(attrs, name, value.strip(), note, keep=False)


def _labels(attrs: Editable, axes: int, note: Note) -> None:
    labels = attrs.get("axisLabels")
    if isinstance(labels, str):
        attrs["axisLabels"] = labels = [labels]
    if not isinstance(labels, list) or not labels:
        _replace(attrs, "axisLabels", [f"axis{k}" for k in range(max(axes, 1))], note)
        return
    stripped = [label.strip() for label in labels]
    if stripped != labels:
        attrs["axisLabels"] = stripped
        note("axisLabels were padded with blanks, which are removed")
