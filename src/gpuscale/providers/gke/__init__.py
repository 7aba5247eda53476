"""GKE node pools, through their managed instance groups."""
