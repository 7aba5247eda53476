"""Asks for nodes, and sees what comes of that."""
