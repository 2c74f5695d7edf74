"""Keep writers from making a BP5 group-based series that nobody can open."""
