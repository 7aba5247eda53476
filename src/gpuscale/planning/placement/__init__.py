"""Putting pods on nodes, for scale-up and scale-down alike."""
