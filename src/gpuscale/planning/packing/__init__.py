"""Bin packing, as arithmetic alone."""
