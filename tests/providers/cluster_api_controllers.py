"""A stand-in for Cluster API's controllers, after the source of 1.13. Each runs only when told.

It carries out no rollout: a MachineDeployment with several active MachineSets is left as it is.
"""

DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
PAUSED = "cluster.x-k8s.io/paused"


class Controllers:
    def __init__(self, bed):
        self._bed = bed

    def reconcile(self):
        self.deployments()
        self.sets()
        self.machines()

    def deployments(self):
        """`spec.paused` stops only rollouts, so the one active MachineSet still gets the replicas."""
        for deployment in self._unpaused("machinedeployments"):
            sets = self._owned("machinesets", deployment)
            active = [each for each in sets if each["spec"].get("replicas")] or sets[-1:]
            if len(active) == 1:
                self._bed.patch(active[0], {"spec": {"replicas": deployment["spec"]["replicas"]}})
            self.observe(deployment)

    def sets(self):
        """Machines that are being deleted count until they are gone."""
        stock = self._bed.stock
        for machine_set in self._unpaused("machinesets"):
            machines, replicas = self._owned("machines", machine_set), machine_set["spec"].get("replicas", 0)
            for machine in sorted(machines, key=_turn_to_go)[: max(len(machines) - replicas, 0)]:
                self._bed.plane.client.delete(self._bed.path("machines", machine["metadata"]["name"]))
            for count in range(len(machines), replicas):
                self._bed.add_machine(machine_set, fails=stock is not None and count >= stock)
            self.observe(machine_set)

    def machines(self):
        cluster_paused = self._cluster_is_paused()
        for machine in self._bed.all("machines"):
            if "deletionTimestamp" in machine["metadata"] and not (cluster_paused or _has(machine, PAUSED)):
                self._bed.patch(machine, {"metadata": {"finalizers": None}})

    def _cluster_is_paused(self):
        return any(cluster["spec"].get("paused") for cluster in self._bed.all("clusters"))

    def _unpaused(self, plural):
        """A paused object gets its Paused condition and nothing else, not even observedGeneration."""
        cluster_paused = self._cluster_is_paused()
        for each in self._bed.all(plural):
            paused = cluster_paused or _has(each, PAUSED)
            conditions = [{"type": "Paused", "status": str(paused)}]
            if each.get("status", {}).get("conditions") != conditions:
                self._bed.patch(each, {"status": {"conditions": conditions}}, "status")
            if not paused:
                yield each

    def observe(self, each):
        self._bed.patch(each, {"status": {"observedGeneration": each["metadata"]["generation"]}}, "status")

    def _owned(self, plural, owner):
        uid = owner["metadata"]["uid"]
        return [e for e in self._bed.all(plural) if e["metadata"].get("ownerReferences", [{}])[0].get("uid") == uid]


def _has(each, annotation):
    return annotation in each["metadata"].get("annotations", {})


def _turn_to_go(machine):
    meta = machine["metadata"]
    return (
        "deletionTimestamp" not in meta,
        not _has(machine, DELETE_MACHINE),
        "nodeRef" in machine["status"],
        meta["name"],
    )
