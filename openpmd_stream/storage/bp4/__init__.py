"""BP4, read by offset. docs/bp-layout.md describes the bytes."""
