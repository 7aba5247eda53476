# A small made-up cluster for `--example`. The prices are invented.
{apiVersion: gpuscale.dev/v1alpha1, kind: Snapshot, formatVersion: 1, takenAt: "2026-01-01T12:00:00Z"}
---
apiVersion: gpuscale.dev/v1alpha1
kind: NodeGroup
metadata: {name: l4}
spec:
  maxSize: 8
  pricePerHour: 0.85
  template:
    instanceType: g2-standard-8
    gpus: {via: dra}
    taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
---
apiVersion: gpuscale.dev/v1alpha1
kind: NodeGroup
metadata: {name: a100}
spec:
  maxSize: 3
  pricePerHour: 14.70
  template:
    instanceType: a2-highgpu-4g
    taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
  - cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-20gi}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          selectors:
          - cel: {expression: "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('20Gi')) >= 0"}
---
apiVersion: v1
kind: NodeList
items:
- metadata:
    name: a100-0
    labels: &a100
      gpuscale.dev/group: a100
      nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB
  spec: &node {taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}
  status: &ready
    capacity: {cpu: "48", memory: 330Gi, pods: "110", nvidia.com/gpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- {metadata: {name: a100-1, labels: *a100}, spec: *node, status: *ready}
---
apiVersion: v1
kind: PodList
items:
- metadata:
    name: train-0
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, controller: true}]
  spec:
    nodeName: a100-0
    tolerations: &tolerant [{key: nvidia.com/gpu, operator: Exists}]
    containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]
  status: &running {phase: Running, conditions: [{type: Ready, status: "True"}]}
- metadata:
    name: embed-0
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, controller: true}]
  spec:
    nodeName: a100-1
    tolerations: *tolerant
    containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]
  status: *running
- metadata:
    name: model-0
    ownerReferences: &model [{apiVersion: apps/v1, kind: ReplicaSet, name: model, controller: true}]
  spec: &claiming
    tolerations: *tolerant
    resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu-20gi}]
    containers: [{name: main, resources: {requests: {cpu: 4, memory: 16Gi}, claims: [{name: gpu}]}}]
- {metadata: {name: model-1, ownerReferences: *model}, spec: *claiming}
- metadata: {name: notebook}
  spec:
    containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]
