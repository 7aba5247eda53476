"""Typed Kubernetes objects, the configuration, and the snapshot that holds them."""
