"""FBPIC: it creates each file full of zeros, and then opens it again for each diagnostic."""

from .base import Code

CODE = Code("FBPIC", closes_files_once=False)
