# The node groups of a small ML platform. The prices are examples.
apiVersion: gpuscale.dev/v1alpha1
kind: NodeGroup
metadata: {name: cpu}
spec:
  minSize: 1
  maxSize: 10
  pricePerHour: 0.77
  provider:
    sandbox: {bootTime: 1m}
  template:
    allocatable: {cpu: 15890m, memory: 58Gi}
---
apiVersion: gpuscale.dev/v1alpha1
kind: NodeGroup
metadata:
  name: a100
  annotations:
    simulate.gpuscale.dev/out-of-stock: 13h45m-14h20m
spec:
  maxSize: 6
  pricePerHour: 32.77
  provider:
    sandbox: {bootTime: 3m, driverTime: 3m}
  template:
    instanceType: p4d.24xlarge
    taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
---
apiVersion: gpuscale.dev/v1alpha1
kind: NodeGroup
metadata: {name: t4}
spec:
  maxSize: 20
  pricePerHour: 0.75
  provider:
    sandbox: {bootTime: 1m, driverTime: 90s}
  template:
    instanceType: g4dn.2xlarge
    taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-agent, namespace: kube-system}
spec:
  selector: {matchLabels: {app: node-agent}}
  template:
    metadata: {labels: {app: node-agent}}
    spec:
      tolerations: [{operator: Exists}]
      containers:
      - {name: agent, image: example.com/agent:1, resources: {requests: {cpu: 200m, memory: 256Mi}}}
