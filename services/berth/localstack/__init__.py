"""Real Kafka and a real Kubernetes control plane on loopback, with no Docker."""
