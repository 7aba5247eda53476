"""What a node has or will have: the catalog, templates, physical inventory and utilization."""
