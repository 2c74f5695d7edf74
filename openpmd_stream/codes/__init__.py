"""The habits of the programs that write openPMD, with a module for each. It does no I/O.

What follows from the root attribute `software` is a field of `Code`. What shows only in the data,
such as normalised units, is a function of attributes in the producer's module. A new producer gets
a module here, and its `CODE` joins `KNOWN`. It imports no other package.
"""

from . import fbpic, impactx, picongpu, smilei, warpx
from .base import Code

__all__ = ["KNOWN", "Code", "code_of"]

KNOWN = (impactx.CODE, warpx.CODE, picongpu.CODE, fbpic.CODE, smilei.CODE)
_OTHER = Code("")


def code_of(software: str | None) -> Code:
    """By the root attribute `software`. An unknown program is taken to keep to the standard."""
    name = (software or "").lower()
    return next((code for code in KNOWN if name.startswith(code.name.lower())), _OTHER)
