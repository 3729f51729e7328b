# An indexed Job whose six ranks start together or not at all, as distributed training needs.
#
#   kubectl apply -f examples/gangs/nodes.yaml -f examples/gangs/indexed-job.yaml    # after `berth stack up`
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 6
  parallelism: 6
  template:
    metadata:
      labels: {applicationId: train}
      annotations:
        yunikorn.apache.org/task-group-name: rank
        yunikorn.apache.org/task-groups: |
          [{"name": "rank", "minMember": 6, "minResource": {"cpu": "1", "memory": "1Gi"}}]
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: rank
          image: busybox:1.37
          command: [sh, -c, "echo rank $JOB_COMPLETION_INDEX; sleep 5"]
          resources: {requests: {cpu: "1", memory: 1Gi}}
