# A Spark-style application: the driver reserves room for itself and four executors, and starts only once
# all five places are held. A real driver creates its executors; here they are written out.
#
#   berth simulate examples/gangs/nodes.yaml examples/gangs/spark.yaml
#   kubectl apply -f examples/gangs/nodes.yaml -f examples/gangs/spark.yaml    # after `berth stack up`
apiVersion: v1
kind: Pod
metadata:
  name: spark-driver
  labels: {spark-app-selector: spark, spark-role: driver}
  annotations:
    yunikorn.apache.org/task-group-name: driver
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=300 gangSchedulingStyle=Hard
    yunikorn.apache.org/task-groups: |
      [{"name": "driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "1Gi"}},
       {"name": "executor", "minMember": 4, "minResource": {"cpu": "2", "memory": "2Gi"}}]
spec:
  schedulerName: berth
  containers:
    - {name: driver, image: "registry.k8s.io/pause:3.7", resources: {requests: {cpu: "1", memory: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: spark-executor-1
  labels: {spark-app-selector: spark, spark-role: executor}
  annotations: {yunikorn.apache.org/task-group-name: executor}
spec:
  schedulerName: berth
  containers:
    - {name: executor, image: "registry.k8s.io/pause:3.7", resources: {requests: {cpu: "2", memory: 2Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: spark-executor-2
  labels: {spark-app-selector: spark, spark-role: executor}
  annotations: {yunikorn.apache.org/task-group-name: executor}
spec:
  schedulerName: berth
  containers:
    - {name: executor, image: "registry.k8s.io/pause:3.7", resources: {requests: {cpu: "2", memory: 2Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: spark-executor-3
  labels: {spark-app-selector: spark, spark-role: executor}
  annotations: {yunikorn.apache.org/task-group-name: executor}
spec:
  schedulerName: berth
  containers:
    - {name: executor, image: "registry.k8s.io/pause:3.7", resources: {requests: {cpu: "2", memory: 2Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: spark-executor-4
  labels: {spark-app-selector: spark, spark-role: executor}
  annotations: {yunikorn.apache.org/task-group-name: executor}
spec:
  schedulerName: berth
  containers:
    - {name: executor, image: "registry.k8s.io/pause:3.7", resources: {requests: {cpu: "2", memory: 2Gi}}}
