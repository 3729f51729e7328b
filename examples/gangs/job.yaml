# A plain Job whose four pods start together. Berth takes the gang's size from `parallelism`.
#
#   berth simulate examples/gangs/nodes.yaml examples/gangs/job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations: {berth/gang: sweep}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: rank
          image: busybox:1.37
          command: [sh, -c, "echo rank $JOB_COMPLETION_INDEX; sleep 5"]
          resources: {requests: {cpu: "2", memory: 2Gi}}
