"""The wire contract between the leakgauge service and its clients."""
