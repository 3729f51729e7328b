"""The fold over the log that all deciders share: objects, pods and the assume cache."""
