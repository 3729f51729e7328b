"""Kubernetes JSON to model. Each module declares only the fields that Berth reads."""
