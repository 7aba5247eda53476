"""The real control loop, run against an in-memory cluster on a virtual clock."""
