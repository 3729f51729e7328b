"""The mutating webhook that decides, namespace by namespace, which pods are Berth's."""
