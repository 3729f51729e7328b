"""Berth: a Kubernetes scheduler whose only state is a log."""

__version__ = "0.2.0"
