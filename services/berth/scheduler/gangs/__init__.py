"""Gangs: their placeholders from creation to replacement."""
