"""What pods and settings mean: whose a pod is, its application, its gang, its queue, and node pressure."""
