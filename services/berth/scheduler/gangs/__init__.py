"""Gangs: their phases, the room that they hold, and their turns."""
