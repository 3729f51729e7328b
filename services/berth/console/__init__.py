"""A read-only JSON API and web page, live from the log."""
