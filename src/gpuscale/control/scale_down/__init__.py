"""Drains nodes and deletes machines."""
