"""A seeded fuzzer for the parsers that we wrote. Run: python -m fuzzing SEED INPUTS."""
