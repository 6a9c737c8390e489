"""What a method examines: the target, or a reference that stands in for it."""
