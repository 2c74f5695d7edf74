"""The parts of `watch`. `rows` leads from a run's outputs to what is shown, and uses the others."""
