"""What openpmd-api cannot be asked to write: anything outside its fixed hierarchy."""

import numpy as np

from ...standard.repairs import PATCHES, is_utf8
from ...storage.base import encode
from ..draft import Draft, with_parents

# These have setters of their own, which take any bytes.
RAW_TEXT = ("author", "comment", "date", "machine")
_ROOT_DEFAULTS = ("date", "software", "softwareVersion")


def place_in_api(draft: Draft, path: str) -> list[str] | None:
    """The way from the iteration to `path`, starting with "meshes" or "particles"."""
    if not path.startswith(draft.group + "/"):
        return None
    top, *names = path[len(draft.group) + 1 :].split("/")
    for kind, deepest in ("meshes", 2), ("particles", 3 + (names[1:2] == [PATCHES])):
        if draft.attrs[""].get(f"{kind}Path") == top + "/" and len(names) <= deepest:
            return [kind, *names]
    return None


def is_component(draft: Draft, path: str) -> bool:
    return path in draft.arrays or {"value", "shape"} <= draft.attrs.get(path, {}).keys()


def _note_defaults(draft: Draft) -> None:
    """openpmd-api sets these where they are missing, and cannot delete attributes from BP."""
    for path, attrs in draft.attrs.items():
        place = place_in_api(draft, path) or []
        forced = place[2:] in (["position"], ["positionOffset"]) and place[0] == "particles"
        if forced and attrs["unitDimension"][0] != 1:
            attrs["unitDimension"] = np.array([1.0, *attrs["unitDimension"][1:]])
            draft.changed.append(
                f"openpmd-api gives {draft.short(path)} the dimension of a length."
            )
        is_patch_record = len(place) == 4 and place[2] == PATCHES
        below_root = ["unitDimension"] if is_patch_record else []
        defaults = below_root if path else _ROOT_DEFAULTS
        if missing := [name for name in defaults if name not in attrs]:
            draft.added.update((path, name) for name in missing)
            where = draft.short(path) or "the series"
            draft.changed.append(f"openpmd-api adds its default {', '.join(missing)} to {where}.")


def coerce_to_api(draft: Draft) -> None:
    components = {path for path in {*draft.attrs, *draft.arrays} if is_component(draft, path)}
    above_components = with_parents(path for path in components if place_in_api(draft, path))
    for path in sorted({*draft.attrs, *draft.arrays} - {"", "/data", draft.group}):
        place = place_in_api(draft, path)
        if place is not None:
            above_records = len(place) <= 1 + (place[0] == "particles")
            if path in components:
                if not above_records:
                    continue
            elif path in above_components or (above_records and place[0] == "particles"):
                continue
        if draft.attrs.pop(path, None) or path in draft.arrays:
            draft.dropped.append(
                f"{draft.short(path)} is left out: openpmd-api, which writes BP here, has no place "
                "for it. Convert to .h5, or without compression where adios2 is installed."
            )
        draft.arrays.pop(path, None)
    _note_defaults(draft)
    for path, attrs in draft.attrs.items():
        for name, value in attrs.items():
            if isinstance(value, str) and not is_utf8(value) and (path or name not in RAW_TEXT):
                attrs[name] = encode(value).decode("utf-8", "backslashreplace")
                label = f"attribute {name} of {draft.short(path) or 'the series'}"
                draft.changed.append(f"{label} has its non-UTF-8 bytes written as \\x escapes.")
