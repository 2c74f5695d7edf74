"""BP5, read by offset. docs/bp-layout.md describes the bytes."""
