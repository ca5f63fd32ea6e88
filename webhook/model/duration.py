"""Durations as Go writes them, with days and weeks too."""

import re

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
    "d": 86400,
    "w": 604800,
}
_PART = re.compile(rf"([0-9]{{1,12}}(?:\.[0-9]{{1,9}})?)({'|'.join(_SECONDS)})")


def parse_duration(text: str) -> float:
    """Seconds in `500ms`, `2s` or `1m30s`."""
    if text != "0" and (not 0 < len(text) <= 64 or _PART.sub("", text)):
        raise ValueError("it must be a duration such as 500ms, 2s or 1m30s")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(text))


def format_duration(seconds: float) -> str:
    """Whole seconds, as Go prints them: `45s`, `2m0s`, `1h0m5s`."""
    minutes, rest = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{rest}s" if hours else f"{minutes}m{rest}s" if minutes else f"{rest}s"
