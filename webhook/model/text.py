"""Keeps users' text inert in terminals, logs, headers and suggested commands."""

import re
import shlex

# `user:password@` in front of a host. An image's own `@` is followed by a digest instead.
_USERINFO = re.compile(
    r"(?<![^\s/\"'])([^\s/:@\"']{1,200}):[^\s/@\"']{1,2000}@(?![a-z0-9]{1,20}:[0-9a-f]{6}|sha\d)"
)


def printable(text: str) -> str:
    """One line, with control and formatting characters spelled out as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def shell_word(text: str) -> str:
    """One argument of a command that the user may paste."""
    return shlex.quote(printable(text))


def hide_password(text: str) -> str:
    """People do type `user:password@registry/app` as an image; it must not reach a log."""
    return _USERINFO.sub(r"\1:***@", text) if "@" in text else text
