# The story that `berth demo` tells. It is an ordinary input file for `berth simulate`.
kind: BerthConfig
simulation: {lagSeconds: 2, provisionSeconds: 60}
eviction:
  hard: {memory.available: 500Mi}
nodeGroups:
- name: workers
  max: 5
  template:
    status:
      allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
kind: NodeList
items:
- metadata:
    name: n1
    labels: {kubernetes.io/hostname: n1}
  status:
    allocatable: {cpu: 4, memory: 16Gi, pods: 110}
- metadata:
    name: n2
    labels: {kubernetes.io/hostname: n2}
  status:
    allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
kind: Pod
metadata: {name: cache}
spec:
  nodeName: n1
  containers:
  - resources:
      requests: {cpu: 500m, memory: 1Gi}
---
kind: Pod
metadata: {name: db-0, uid: first-db}
spec:
  nodeSelector: {kubernetes.io/hostname: n1}
  containers:
  - resources:
      requests: {cpu: 3, memory: 12Gi}
---
at: 1
type: DELETED
object:
  kind: Pod
  metadata: {name: db-0, uid: first-db}
---
kind: Pod
metadata: {name: db-0, uid: second-db}
spec:
  nodeSelector: {kubernetes.io/hostname: n1}
  containers:
  - resources:
      requests: {cpu: 3, memory: 12Gi}
---
at: 20
type: ADDED
object:
  kind: Pod
  metadata:
    name: legacy
    annotations: {yunikorn.apache.org/ignore-application: "true"}
  spec:
    containers:
    - resources:
        requests: {cpu: 100m}
---
at: 40
type: ADDED
object:
  kind: Job
  metadata: {name: train}
  spec:
    parallelism: 2
    template:
      metadata:
        labels: {applicationId: train}
        annotations:
          yunikorn.apache.org/task-group-name: w
          yunikorn.apache.org/task-groups: '[{"name": "w", "minMember": 2, "minResource": {"cpu": "2"}}]'
      spec:
        containers:
        - resources:
            requests: {cpu: 2}
---
at: 80
type: ADDED
object:
  kind: Deployment
  metadata: {name: web}
  spec:
    replicas: 2
    template:
      metadata:
        labels: {app: web}
      spec:
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: web}
        containers:
        - resources:
            requests: {cpu: 1, memory: 1Gi}
---
at: 200
type: USAGE
object:
  node:
    nodeName: n1
    memory: {availableBytes: 209715200, workingSetBytes: 16970153984}
  pods:
  - podRef: {name: db-0}
    memory: {workingSetBytes: 11811160064}
  - podRef: {name: cache}
    memory: {workingSetBytes: 4294967296}
---
kind: Expect
bound: {second-db: n1, train-0: n2, train-1: n2}
untouched: [legacy]
placeholders: {created: 2, left: 0}
inPlaceOfPlaceholders: [train-0, train-1]
scaled: {workers: [2]}
apart: [web-0, web-1]
evicted: [cache]
