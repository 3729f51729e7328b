"""One module for each way of sizing a node group."""
