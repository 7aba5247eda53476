"""Large generated clusters, and how long gpuscale takes over them."""
