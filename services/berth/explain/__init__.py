"""Answers "why?" and "what if?" from recorded rounds. It is pure: `hindsight` reads the log for it."""
