"""A stand-in for Cluster API's controllers, after the source of 1.13. Each runs only when told.

It carries out a rollout only for a MachineDeployment that names a strategy. Without one, several active MachineSets are
left as they are.
"""

DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
PAUSED = "cluster.x-k8s.io/paused"
NO_CREATE = "cluster.x-k8s.io/disable-machine-create"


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
            if strategy := deployment["spec"].get("rollout", {}).get("strategy"):
                self._roll_out(deployment, sets, strategy)
            elif len(active) == 1:
                self._bed.patch(active[0], {"spec": {"replicas": deployment["spec"]["replicas"]}})
            self.observe(deployment)

    def _roll_out(self, deployment, sets, strategy):
        spec, on_delete = deployment["spec"], strategy["type"] == "OnDelete"
        sets = sorted(sets, key=lambda each: (each["metadata"]["creationTimestamp"], each["metadata"]["name"]))
        new = next((each for each in sets if each["spec"]["template"] == spec["template"]), None)
        name = f"{deployment['metadata']['name']}-v{len(sets) + 1}"
        new = new or self._bed.add("MachineSet", name, deployment, spec=spec | {"replicas": 0})
        everything = [*(each for each in sets if each is not new), new]
        machines = [self._owned("machines", each) for each in everything]
        sizes = [_Size(e["spec"]["replicas"], its) for e, its in zip(everything, machines, strict=True)]
        *old, newest = sizes
        wanted, rolling = spec["replicas"], strategy.get("rollingUpdate", {})
        room = wanted + (0 if on_delete else rolling.get("maxSurge", 1)) - sum(max(s.replicas, s.made) for s in sizes)
        newest.replicas = min(newest.replicas + max(room, 0), wanted)
        if on_delete:
            for size in old:
                size.replicas = min(size.replicas, size.made)
            excess = sum(size.replicas for size in sizes) - wanted
        else:
            least = wanted - rolling.get("maxUnavailable", 0)
            excess = sum(size.replicas for size in old) + min(newest.available, newest.replicas) - least
        for size in old:
            fewer = max(min(size.replicas, excess), 0)
            size.replicas, excess = size.replicas - fewer, excess - fewer
        for each, size in zip(everything, sizes, strict=True):
            notes = {NO_CREATE: str(on_delete and each is not new).lower()}
            self._bed.patch(each, {"metadata": {"annotations": notes}, "spec": {"replicas": size.replicas}})

    def sets(self):
        """Machines that are being deleted count until they are gone."""
        stock = self._bed.stock
        for machine_set in self._unpaused("machinesets"):
            machines, replicas = self._owned("machines", machine_set), machine_set["spec"].get("replicas", 0)
            for machine in sorted(machines, key=_turn_to_go)[: max(len(machines) - replicas, 0)]:
                self._bed.plane.client.delete(self._bed.path("machines", machine["metadata"]["name"]))
            disabled = machine_set["metadata"].get("annotations", {}).get(NO_CREATE) == "true"
            for count in () if disabled else range(len(machines), replicas):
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


class _Size:
    def __init__(self, replicas, machines):
        self.replicas, self.made = replicas, len(machines)
        self.available = sum("nodeRef" in each["status"] for each in machines)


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
