"""Matplotlib figures of a series. They need no display: save one with `figure.savefig(name)`."""

from .figures import evolution, loss_map, mesh_slice, overview, phase_space, tune_spectrum

__all__ = ["evolution", "loss_map", "mesh_slice", "overview", "phase_space", "tune_spectrum"]
