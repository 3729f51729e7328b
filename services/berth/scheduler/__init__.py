"""The decider that binds pods, reserves for gangs, preempts and keeps queues to their limits."""
