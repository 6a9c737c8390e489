"""Lists of interchangeable parts, to which a module outside leakgauge can add."""

from typing import TypeVar

# Every class that was registered. Sent to a worker process, each brings its module along.
REGISTERED: list[type] = []
T = TypeVar("T", bound=type)


class Registry(list[T]):
    """Classes in the order in which they are tried."""

    def register(self, entry: T) -> T:
        """Adds a class before the others, and returns it, so that this can be its decorator."""
        self.insert(0, entry)
        REGISTERED.append(entry)
        return entry
