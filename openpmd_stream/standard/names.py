"""Paths within an iteration, and the flat names that tables and xarray use for them."""

from collections.abc import Iterable

from ..errors import ArgumentError


def normalise(path: str) -> str:
    """Without slashes at its ends, and without doubled ones."""
    return "/".join(filter(None, path.split("/")))


def species_name(typed: str) -> str:
    """From what a user has typed for it, which may be its path."""
    return typed.strip("/").removeprefix("particles/")


def record_of(path: str) -> str:
    """The path of the record that a component belongs to, such as meshes/E for meshes/E/x."""
    depth = 3 if path.startswith("particles/") else 2
    return "/".join(path.split("/")[:depth])


def flat_name(path: str) -> str:
    """A path such as position/x becomes position_x."""
    return path.replace("/", "_")


def flat_names(paths: Iterable[str], label: str) -> dict[str, str]:
    """Each flat name with its path. Raises if two paths would share one."""
    names: dict[str, str] = {}
    for path in paths:
        name = flat_name(path)
        if names.setdefault(name, path) != path:
            raise ArgumentError(
                f"In {label}, both {names[name]} and {path} would be called {name}. "
                "Leave one of them out."
            )
    return names
