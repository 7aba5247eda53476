"""Dynamic Resource Allocation: pools, claims and the allocator."""
