"""What makes one feasible node better than another."""
