"""Which nodes go."""
