"""One method against one target: planned, carried out and stored."""
