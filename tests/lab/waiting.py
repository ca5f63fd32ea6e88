"""Waiting for a state instead of sleeping for a time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(
    predicate: Callable[[], T | None], timeout: float = 30, *, interval: float = 0.05, what: str = ""
) -> T:
    """Call `predicate` until it returns something truthy, and return that. Its exceptions propagate."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or 'a truthy value'}; last got {value!r}")
        time.sleep(interval)
    return value
