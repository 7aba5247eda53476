"""All that needs a real API server, a clock or a thread."""
