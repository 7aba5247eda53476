"""A stand-in for cloud, kubelet and GPU driver that works on any real API server."""
