"""How the groups to grow are chosen."""
