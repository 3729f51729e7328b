"""The hard rules, one module each."""
