"""Frozen types: objects, events, commands and state. Their docstrings document the Avro schemas."""
