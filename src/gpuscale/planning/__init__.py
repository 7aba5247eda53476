"""What to add and what to remove."""
