"""Reads a log back for `why`, `queues`, `whatif` and the console. It writes to no topic."""
