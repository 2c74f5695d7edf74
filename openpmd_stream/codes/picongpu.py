"""PIConGPU: its lasers, and so its beams, travel along y."""

from .base import Code

CODE = Code("PIConGPU", direction="y", closes_files_once=True)
