"""What the BP5 and BP4 decoders share."""
