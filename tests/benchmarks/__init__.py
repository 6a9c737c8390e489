"""A regular package, or the `benchmarks` that Opacus installs would take its place."""
