"""The checks behind `berth doctor`. None of them writes to the log or the cluster."""
