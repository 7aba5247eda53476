"""A model of kube-scheduler: its filters, the DRA allocator, and trial placements."""
