"""WarpX: its ions, and its histograms that look like meshes."""

from collections.abc import Container

from .base import Code

CODE = Code(
    "WarpX",
    closes_files_once=True,
    encoding_advice=(
        "In WarpX, set `<diag>.openpmd_encoding = f` (or `v`), or `<diag>.openpmd_backend = bp4`."
    ),
)

# An ion's record `charge` is that of one level, and this record has the number of levels.
IONIZATION_LEVEL = "ionizationLevel"


def is_histogram(mesh_attrs: Container[str]) -> bool:
    """The axes of such a mesh are labelled with any expression that the user has binned."""
    return "function_abscissa" in mesh_attrs


def known_version(producer: str) -> str:
    """A name and version, without the version "Unknown" that conda-forge's build states."""
    return producer.removesuffix(" Unknown")
