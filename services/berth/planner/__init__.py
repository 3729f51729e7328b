"""One way from a job to a plan, or to the reason why there is none."""
