from tests.providers.beds import aws, cluster_api, gke

__all__ = ["aws", "cluster_api", "gke"]
