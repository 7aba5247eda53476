"""The work that is replayed."""
