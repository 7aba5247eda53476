# The platform's own services run all day.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  namespace: serve
spec:
  replicas: 3
  selector: {matchLabels: {app: gateway}}
  template:
    metadata: {labels: {app: gateway}}
    spec:
      containers:
      - name: main
        image: example.com/gateway:1
        resources:
          requests: {cpu: 2, memory: 4Gi}
---
# The night's data is prepared.
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  namespace: data
  annotations:
    simulate.gpuscale.dev/arrival: 2h
    simulate.gpuscale.dev/duration: 90m
spec:
  parallelism: 6
  completions: 6
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/prepare:1
        resources:
          requests: {cpu: 7, memory: 24Gi}
---
# A model serves through the working day.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
  namespace: serve
  annotations:
    simulate.gpuscale.dev/arrival: 7h
    simulate.gpuscale.dev/duration: 15h
spec:
  replicas: 2
  selector: {matchLabels: {app: ranker}}
  template:
    metadata: {labels: {app: ranker}}
    spec:
      nodeSelector: {gpuscale.dev/group: t4}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
      - name: main
        image: example.com/ranker:1
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 1}
---
# A training burst: four whole nodes, all or none.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: train
  annotations:
    simulate.gpuscale.dev/arrival: 9h
    simulate.gpuscale.dev/duration: 3h
spec:
  parallelism: 4
  completions: 4
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: pretrain}}
    spec:
      restartPolicy: Never
      nodeSelector: {gpuscale.dev/group: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
      - name: main
        image: example.com/pretrain:1
        resources:
          requests: {cpu: 88, memory: 900Gi}
          limits: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: pretrain, namespace: train}
spec: {minMember: 4}
---
# It comes 15 minutes after the training ends, so unneededTime decides whether it finds a node.
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  namespace: train
  annotations:
    simulate.gpuscale.dev/arrival: 12h21m
    simulate.gpuscale.dev/duration: 25m
spec:
  parallelism: 16
  completions: 16
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {gpuscale.dev/group: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
      - name: main
        image: example.com/evaluate:1
        resources:
          requests: {cpu: 10, memory: 100Gi}
          limits: {nvidia.com/gpu: 1}
---
# This one meets the stock-out.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: train
  annotations:
    simulate.gpuscale.dev/arrival: 14h
    simulate.gpuscale.dev/duration: 2h
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {gpuscale.dev/group: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
      - name: main
        image: example.com/finetune:1
        resources:
          requests: {cpu: 40, memory: 400Gi}
          limits: {nvidia.com/gpu: 4}
---
# The evening's traffic surge.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker-surge
  namespace: serve
  annotations:
    simulate.gpuscale.dev/arrival: 18h
    simulate.gpuscale.dev/duration: 2h30m
spec:
  replicas: 10
  selector: {matchLabels: {app: ranker-surge}}
  template:
    metadata: {labels: {app: ranker-surge}}
    spec:
      nodeSelector: {gpuscale.dev/group: t4}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
      - name: main
        image: example.com/ranker-surge:1
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 1}
