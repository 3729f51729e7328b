"""The log: the Avro codec, the Kafka, file and in-memory stores, and the rounds that deciders work in."""
