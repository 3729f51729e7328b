"""The simulated cluster, its virtual clock and its input files."""
