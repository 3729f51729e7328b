"""Judges the work of another scheduler from the events alone."""
