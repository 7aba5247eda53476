"""Which pods a custom workload makes, worked out from its manifest as its operator would."""
