# The group that Kubeflow's training-operator makes of a PyTorchJob with one master and three workers, under
# --gang-scheduler-name=berth. Two Jobs stand in for the operator. A cluster needs scheduler-plugins' CRD.
#
#   berth simulate examples/gangs/nodes.yaml examples/gangs/pytorch.yaml
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: pytorch
spec:
  minMember: 4
  minResources: {cpu: "16", memory: 32Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pytorch-master
spec:
  completions: 1
  parallelism: 1
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: pytorch}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources: {requests: {cpu: "4", memory: 8Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pytorch-worker
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: pytorch}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources: {requests: {cpu: "4", memory: 8Gi}}
