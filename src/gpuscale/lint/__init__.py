"""Judges manifests and node groups before they are applied."""
