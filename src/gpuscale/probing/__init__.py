"""Asks the hardware itself: with a pod in a cluster, or on a machine that is not in one yet."""
