"""Files, archives and the live API, each read into a snapshot."""
