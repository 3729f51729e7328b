"""The decider that relieves node pressure, one victim at a time."""
