"""Writes the configuration for a cluster from its nodes, its provider and its Cluster Autoscaler."""
