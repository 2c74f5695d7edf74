"""Records, and the meshes, species and patches that are made of them."""

from typing import Any

import openpmd_stream as ops

from .attributable import api, as_list, attribute, floats
from .components import Mesh_Record_Component, Patch_Record_Component, Record_Component
from .node import Container, describe_container

_PATCHES = "particlePatches"
_LENGTH = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]


class _BaseRecord(Container, Record_Component):
    """It has components, or else is its own only one, under the name `SCALAR`."""

    unit_dimension = attribute("unitDimension", floats)

    @property
    def scalar(self) -> bool:
        return self._has_values

    def _shows(self, name: str) -> bool:
        return isinstance(self._node[name], ops.Component)

    def _names(self) -> list[str]:
        return [self.SCALAR] if self.scalar else super()._names()

    def __contains__(self, name: object) -> bool:
        return name == self.SCALAR if self.scalar else super().__contains__(name)

    def _child(self, name: str) -> Any:
        return self._face(self._item, self._node if self.scalar else self._node[name])

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return Record_Component.__getitem__(self, key)
        if (key == self.SCALAR) != self.scalar and len(self):
            names = "SCALAR" if self.scalar else ", ".join(self)
            raise api.ErrorWrongAPIUsage(f"{self._node.path} has no {key!r}, only {names}.")
        return super().__getitem__(key)


class Record(_BaseRecord):
    _item = Record_Component
    time_offset = attribute("timeOffset", float)

    def __repr__(self) -> str:
        return f"<openPMD.Record of {len(self)} component(s) and {len(self._attrs)} attribute(s)>"


class Mesh(_BaseRecord, Mesh_Record_Component):
    _item = Mesh_Record_Component
    axis_labels = attribute("axisLabels", as_list)
    data_order = attribute("dataOrder")
    geometry_parameters = attribute("geometryParameters")
    geometry_string = attribute("geometry")
    grid_global_offset = attribute("gridGlobalOffset", floats)
    grid_spacing = attribute("gridSpacing", floats)
    # openPMD 2.0 allows one for each axis.
    grid_unit_SI = attribute("gridUnitSI")
    time_offset = attribute("timeOffset", float)

    @property
    def geometry(self) -> Any:
        return api.Geometry.__members__.get(self.geometry_string, api.Geometry.other)

    @property
    def grid_unit_dimension(self) -> list[list[float]]:
        if not self.contains_attribute("gridUnitDimension"):
            return [list(_LENGTH) for _ in self.axis_labels]
        powers = floats(self.get_attribute("gridUnitDimension"))
        return [powers[at : at + len(_LENGTH)] for at in range(0, len(powers), len(_LENGTH))]

    def __repr__(self) -> str:
        return (
            f"<openPMD.Mesh record with '{len(self)}' record component(s) and "
            f"{len(self._attrs)} attributes>"
        )


class Patch_Record(_BaseRecord, Patch_Record_Component):
    _item = Patch_Record_Component
    _shape_without_values = (1,)

    def __repr__(self) -> str:
        return describe_container("Base_Record_Patch_Record_Component", len(self), len(self._attrs))


class Particle_Patches(Container):
    _item = Patch_Record

    @property
    def num_patches(self) -> int:
        return int(self["numParticles"].shape[0]) if len(self) else 0

    def __repr__(self) -> str:
        return (
            f"<openPMD.Particle_Patches with {len(self)} records and "
            f"{len(self._attrs)} attribute(s)>"
        )


class _EmptyGroup(dict[str, Any]):
    """In openpmd-api every species has patches, if only none."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.attrs: dict[str, Any] = {}


class ParticleSpecies(Container):
    _item = Record

    def _shows(self, name: str) -> bool:
        return name != _PATCHES

    @property
    def particle_patches(self) -> Any:
        absent = _EmptyGroup(f"{self._node.path}/{_PATCHES}")
        return self._face(Particle_Patches, self._node.get(_PATCHES, absent))

    def to_df(self, *arguments: Any, **named: Any) -> Any:
        return api.ParticleSpecies.to_df(self, *arguments, **named)

    def to_dask(self, *arguments: Any, **named: Any) -> Any:
        return api.ParticleSpecies.to_dask(self, *arguments, **named)

    def __repr__(self) -> str:
        return (
            f"<openPMD.ParticleSpecies with {len(self)} record(s) and "
            f"{len(self._attrs)} attribute(s)>"
        )


class Mesh_Container(Container):
    _item = Mesh


class Particle_Container(Container):
    _item = ParticleSpecies

    def _shows(self, name: str) -> bool:
        return isinstance(self._node[name], ops.Species)
