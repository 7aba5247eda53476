"""Runs the nodeResources analyzers of Troubleshoot specs, with properties for GPUs."""
