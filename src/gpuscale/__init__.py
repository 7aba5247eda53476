"""A Kubernetes node autoscaler built for GPUs. The supported Python names are those in `gpuscale.providers`."""
