# The group that the MPI operator makes of an MPIJob with a launcher and four workers, under
# --gang-scheduling=berth. Two Jobs stand in for the operator. A cluster needs scheduler-plugins' CRD.
#
#   berth simulate examples/gangs/nodes.yaml examples/gangs/mpi.yaml
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: mpi
spec:
  minMember: 5
  minResources: {cpu: "17", memory: 17Gi}
  scheduleTimeoutSeconds: 0
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mpi-launcher
spec:
  completions: 1
  parallelism: 1
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: mpi}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources: {requests: {cpu: "1", memory: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mpi-worker
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: mpi}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources: {requests: {cpu: "4", memory: 4Gi}}
