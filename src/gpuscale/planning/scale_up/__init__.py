"""Which groups grow."""
