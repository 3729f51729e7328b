"""One process that stands in for the kubelet of every node, and for the cloud behind node groups."""

READY_LINE = "kubelets ready"
