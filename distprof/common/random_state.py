"""Keeps the program's random numbers as they would be untraced."""

import contextlib
import random
from collections.abc import Iterator


@contextlib.contextmanager
def unchanged() -> Iterator[None]:
    """For the import of rich, which draws from the generator that the program has seeded."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
