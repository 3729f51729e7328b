# A Ray-style cluster: one head and three workers, each worker on its own node. Any of its pods may reach
# the scheduler first, so all of them declare the task groups, as KubeRay's do.
#
#   kubectl apply -f examples/gangs/nodes.yaml -f examples/gangs/ray.yaml    # after `berth stack up`
apiVersion: v1
kind: Pod
metadata:
  name: ray-head
  labels: {applicationId: ray, ray.io/node-type: head}
  annotations:
    yunikorn.apache.org/task-group-name: head
    yunikorn.apache.org/task-groups: |
      [{"name": "head", "minMember": 1, "minResource": {"cpu": "1", "memory": "2Gi"}},
       {"name": "worker", "minMember": 3, "minResource": {"cpu": "2", "memory": "4Gi"},
        "labels": {"ray.io/node-type": "worker"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
          {"topologyKey": "kubernetes.io/hostname",
           "labelSelector": {"matchLabels": {"ray.io/node-type": "worker"}}}]}}}]
spec:
  schedulerName: berth
  containers:
    - {name: head, image: "registry.k8s.io/pause:3.7", resources: {requests: {cpu: "1", memory: 2Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ray-worker
spec:
  replicas: 3
  selector:
    matchLabels: {ray.io/node-type: worker}
  template:
    metadata:
      labels: {applicationId: ray, ray.io/node-type: worker}
      annotations:
        yunikorn.apache.org/task-group-name: worker
        yunikorn.apache.org/task-groups: |
          [{"name": "head", "minMember": 1, "minResource": {"cpu": "1", "memory": "2Gi"}},
           {"name": "worker", "minMember": 3, "minResource": {"cpu": "2", "memory": "4Gi"},
            "labels": {"ray.io/node-type": "worker"},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
              {"topologyKey": "kubernetes.io/hostname",
               "labelSelector": {"matchLabels": {"ray.io/node-type": "worker"}}}]}}}]
    spec:
      schedulerName: berth
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {ray.io/node-type: worker}
      containers:
        - {name: worker, image: "registry.k8s.io/pause:3.7", resources: {requests: {cpu: "2", memory: 4Gi}}}
