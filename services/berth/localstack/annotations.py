"""Annotations that steer the simulated kubelets. Values are Kubernetes quantities."""

# On a pod.
RUN_SECONDS = "sim.berth/run-seconds"
EXIT_CODE = "sim.berth/exit-code"
STOP_SECONDS = "sim.berth/stop-seconds"

# On a pod, what it uses. On a node, what is used outside its pods.
MEMORY = "sim.berth/memory"
DISK = "sim.berth/disk"
INODES = "sim.berth/inodes"
PROCESSES = "sim.berth/processes"
