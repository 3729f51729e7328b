"""Gangs that a PodGroup or berth/gang declares. They have no placeholders, and never fail by waiting."""
