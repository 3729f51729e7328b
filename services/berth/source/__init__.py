"""Lists and watches the cluster, polls kubelets, and publishes what scheduling needs of it."""
