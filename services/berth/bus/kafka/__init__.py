"""The log port on Kafka. aiokafka and its failures go no further than this package."""
