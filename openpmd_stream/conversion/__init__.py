"""Plan, copy and verify a file-based copy of a series."""
