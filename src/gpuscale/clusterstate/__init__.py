"""What is in the cluster and what is upcoming. It decides nothing."""
