"""Input files: from documents and CSV rows to a timeline of events."""
