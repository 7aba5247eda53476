"""GKE's node pools, as gcloud lists them."""

from gpuscale.model.meta import Object, Struct, Taint


class GkeAccelerator(Struct, frozen=True):
    accelerator_type: str = ""
    accelerator_count: int | str = 0
    gpu_driver_installation_config: dict[str, str] = {}


class GkeNodeConfig(Struct, frozen=True):
    machine_type: str = ""
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    accelerators: tuple[GkeAccelerator, ...] = ()


class GkeAutoscaling(Struct, frozen=True):
    enabled: bool = False
    min_node_count: int = 0
    total_min_node_count: int = 0


GKE_DRA_LABEL = "cloud.google.com/gke-nvidia-gpu-dra-driver"
_UPSTREAM_DRA_LABEL = "cloud.google.com/gke-gpu-dra-driver"


class GkeNodePool(Object, frozen=True):
    """One entry of `gcloud container node-pools list --format=json`."""

    config: GkeNodeConfig = GkeNodeConfig()
    autoscaling: GkeAutoscaling = GkeAutoscaling()
    self_link: str = ""

    @property
    def cannot_wake_for_claims(self) -> bool:
        """A GPU pool set up for DRA that may shrink to zero, and lacks the label that makes GKE predict its slices."""
        labels, scaling, accelerators = self.config.labels, self.autoscaling, self.config.accelerators
        # GKE's recipe turns its own plugin off, and labels the nodes for a driver that the user installs.
        own_driver = any("INSTALLATION_DISABLED" in a.gpu_driver_installation_config.values() for a in accelerators)
        uses_dra = labels.get("gke-no-default-nvidia-gpu-device-plugin") == "true" or (
            own_driver and labels.get("nvidia.com/gpu.present") == "true"
        )
        labelled = "true" in (labels.get(GKE_DRA_LABEL), labels.get(_UPSTREAM_DRA_LABEL))
        reaches_zero = scaling.enabled and not scaling.min_node_count and not scaling.total_min_node_count
        return uses_dra and reaches_zero and not labelled
