# What each format's fixture log records. Every decider takes a snapshot at 30 s.
kind: BerthConfig
eviction: {hard: {memory.available: 1Gi}}
nodeGroups:
  - name: workers
    max: 2
    template: {kind: Node, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 110}}}
---
kind: Node
metadata: {name: first}
status: {allocatable: {cpu: 4, memory: 8Gi, pods: 110}}
---
kind: Pod
metadata: {name: early, uid: early, labels: {app: web}}
spec: {containers: [{name: main, resources: {requests: {cpu: 3}}}]}
---
at: 30
type: ADDED
object:
  kind: Pod
  metadata: {name: late, uid: late, labels: {app: web}}
  spec: {containers: [{name: main, resources: {requests: {cpu: 3}}}]}
