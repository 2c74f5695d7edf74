"""The field maps of the BeamPhysics extension, as meshes.

A map is a group that describes one grid, and holds the records electricField and magneticField.
Where the extension leaves room, we read it as openpmd-beamphysics' `FieldMesh` does.
"""

import numpy as np

from ..storage.base import Attributes, Tree, Value
from . import repairs
from .names import flat_name

_DIMENSIONS = {
    "electricField": (1.0, 1.0, -3.0, -1.0, 0.0, 0.0, 0.0),
    "magneticField": (0.0, 1.0, -2.0, -1.0, 0.0, 0.0, 0.0),
}
# A map gives its sizes, spacings and offsets in this order, whatever the order of its arrays.
_AXES = {"cartesian": ["x", "y", "z"], "cylindrical": ["r", "theta", "z"]}


def is_map(attrs: Attributes) -> bool:
    return "gridGeometry" in attrs


def as_meshes(
    tree: Tree, folder: str, has_only_maps: bool, note: repairs.Note
) -> tuple[Tree, dict[str, str]]:
    """The tree with a mesh's attributes on each field, and the path in `folder` for each."""
    attrs, moves = dict(tree.attrs), {}
    paths = sorted({*tree.attrs, *tree.arrays})
    for record in paths:
        group, _, name = record.rpartition("/")
        grid = tree.attrs.get(group, {})
        # A species may have records of these names too.
        if name not in _DIMENSIONS or not (has_only_maps or is_map(grid)):
            continue
        components = [path for path in paths if path.rpartition("/")[0] == record]
        # A constant does not show the order, so all fields of the map are asked.
        fields = [record.removesuffix(name) + field for field in _DIMENSIONS]
        is_reversed = _is_reversed(tree, grid, [p for p in paths if p.rpartition("/")[0] in fields])
        attrs[record] = {**_mesh_attributes(grid, is_reversed), **attrs.get(record, {})}
        if not any("unitDimension" in attrs.get(path, {}) for path in (record, *components)):
            attrs[record] = {**attrs[record], "unitDimension": np.array(_DIMENSIONS[name])}
        for path in components:
            attrs[path] = _component_attributes(attrs.get(path, {}), grid, is_reversed)
        mesh = flat_name(record)
        moves[record] = f"{folder}/{mesh}".lstrip("/")
        note(f"the field map's {record} is given as meshes/{mesh}")
        if _begins_off_origin(grid):
            note(
                f"meshes/{mesh} begins at gridOriginOffset, as in openpmd-beamphysics; "
                "gridLowerBound is not 0, and is not added to that"
            )
    if has_only_maps and not moves:
        note("the field map holds neither electricField nor magneticField")
    return Tree(attrs, tree.arrays), moves


def _numbers(attrs: Attributes, name: str) -> list[float]:
    values = np.ravel(attrs.get(name, []))
    return values.tolist() if values.dtype.kind in "iuf" else []


def _texts(attrs: Attributes, name: str) -> list[str]:
    return [str(text).strip() for text in np.ravel(attrs.get(name, []))]


def _is_reversed(tree: Tree, grid: Attributes, components: list[str]) -> bool:
    """Whether the arrays have z as their first axis, as Fortran writes them."""
    size = _numbers(grid, "gridSize")
    for shape in (list(tree.arrays[path].shape) for path in components if path in tree.arrays):
        if size != size[::-1] and shape in (size, size[::-1]):
            return shape != size
    orders = (_texts(tree.attrs.get(path, {}), "gridDataOrder") for path in components)
    return ["F"] in orders or _texts(grid, "axisLabels")[:1] == ["z"]


def _mesh_attributes(grid: Attributes, is_reversed: bool) -> dict[str, Value]:
    """What the map does not say is left out, so that the usual repairs name it."""
    order = -1 if is_reversed else 1
    attrs: dict[str, Value] = {
        "dataOrder": "C",
        "gridUnitSI": np.float64(1),
        "timeOffset": np.float64(0),
    }
    geometry = "".join(_texts(grid, "gridGeometry")).replace("rectangular", "cartesian")
    if geometry in _AXES:
        attrs |= {"geometry": geometry, "axisLabels": _AXES[geometry][::order]}
    else:
        if geometry:
            attrs |= {"geometry": "other", "geometryParameters": geometry}
        if "axisLabels" in grid:
            attrs["axisLabels"] = grid["axisLabels"]
    for name, stated in ("gridSpacing", "gridSpacing"), ("gridGlobalOffset", "gridOriginOffset"):
        values = _numbers(grid, stated)
        if values:
            attrs[name] = np.array(values[::order], np.float64)
    return attrs


def _component_attributes(stored: Attributes, grid: Attributes, is_reversed: bool) -> Attributes:
    size = _numbers(grid, "gridSize")
    attrs = {"position": np.zeros(len(size) or 3), **stored}
    # A constant has the grid's size, and must get the axes of the arrays beside it.
    if "value" in attrs and size and _numbers(attrs, "shape") in ([], size):
        attrs["shape"] = np.array(size[::-1] if is_reversed else size)
    return attrs


def _begins_off_origin(grid: Attributes) -> bool:
    """Cylindrical maps count their one angle from 1, which makes no difference."""
    names = "gridLowerBound", "gridSpacing", "gridSize"
    axes = zip(*(_numbers(grid, name) for name in names), strict=False)
    return any(first and spacing and cells > 1 for first, spacing, cells in axes)
