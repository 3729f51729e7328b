"""Keeps a job's pods close together in the network."""
