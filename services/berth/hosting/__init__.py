"""Runs services in a process: election, retries, signals, health, metrics and logs."""
