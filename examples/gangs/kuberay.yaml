# A Ray cluster in Volcano's dialect, as under KubeRay's --batch-scheduler=volcano. The head and two workers
# start together, and the other two workers singly. Two Jobs stand in for the operator, and the roles keep the
# head among the first. A cluster needs Volcano's PodGroup CRD.
#
#   berth simulate examples/gangs/nodes.yaml examples/gangs/kuberay.yaml
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: ray-demo-pg
spec:
  minMember: 3
  minTaskMember: {head: 1, worker: 2}
  minResources: {cpu: "10", memory: 20Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-head
spec:
  completions: 1
  parallelism: 1
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: ray-demo-pg, volcano.sh/task-spec: head}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources: {requests: {cpu: "2", memory: 4Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-worker
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: ray-demo-pg, volcano.sh/task-spec: worker}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources: {requests: {cpu: "4", memory: 8Gi}}
