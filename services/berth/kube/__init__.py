"""Kubernetes: its JSON as the model, and the calls that read and write it."""
