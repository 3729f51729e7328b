"""Where pods can go: nodes as columns, the rules, the scores and the one fit function."""
