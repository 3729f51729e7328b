"""The only writer to the cluster: applies commands under a rate limit, and publishes each outcome."""
