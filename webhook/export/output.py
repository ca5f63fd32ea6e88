"""Writes exported files without losing anybody's edits."""

from collections.abc import Mapping
from pathlib import Path

from webhook.model.errors import InputError

HEADER = "# Written by `pullguard export`."


def as_one_text(files: Mapping[str, str]) -> str:
    """Names each file in a comment where its place is part of its meaning."""
    return "\n".join(f"# ==> {name} <==\n{text}" if "/" in name else text for name, text in files.items())


def write_files(files: Mapping[str, str], folder: Path, *, force: bool) -> list[Path]:
    """Returns the files that changed. Writes none if one exists with other content, unless forced."""
    contents = {folder / name: text.encode() for name, text in files.items()}
    try:
        changed = [path for path, data in contents.items() if not path.exists() or path.read_bytes() != data]
        if not force and (taken := [path for path in changed if path.exists()]):
            lines = [f"{path} exists with other content" for path in taken]
            raise InputError("\n".join([*lines, "nothing was written; merge by hand, or pass --force"]))
        for path in changed:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[path])
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None
    return changed


def leftovers(files: Mapping[str, str], folder: Path, pattern: str) -> list[Path]:
    """Files of an earlier export that this one lacks. A runtime would go on obeying them."""
    current = {folder / name for name in files}
    return [path for path in sorted(folder.glob(pattern)) if path not in current and _is_ours(path)]


def _is_ours(path: Path) -> bool:
    try:
        return path.read_bytes().startswith(HEADER.encode())
    except OSError:
        return False
