# The configuration of docker-compose.yml. It gives every service something to do.
schedulerNames: [berth, default-scheduler]
nodeGroups:
  - name: workers
    min: 0
    max: 10
    template:
      apiVersion: v1
      kind: Node
      metadata:
        labels: {kubernetes.io/os: linux}
      status:
        allocatable: {cpu: "8", memory: 32Gi, ephemeral-storage: 100Gi, pods: "110"}
scaleDown: {afterSeconds: 120}
eviction:
  hard: {memory.available: 500Mi, nodefs.available: 10%}
