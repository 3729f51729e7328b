"""Seeded random workloads and faults, run through the real deciders, round loop and sink."""
