"""GPUs that HAMi or KAI share out, by rules that a node's allocatable does not show."""
