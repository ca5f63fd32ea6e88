"""Kubernetes objects from files, folders and standard input."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from webhook.files.dialect import plain
from webhook.files.documents import Document, parse_documents
from webhook.files.text import read_text, source_name
from webhook.model.errors import InputError
from webhook.model.objects import without_nulls

T = TypeVar("T")

SUFFIXES = (".yaml", ".yml", ".json")


def read_manifests(paths: Iterable[str]) -> list[Document]:
    """Every object in these files and folders, with `List`s unpacked."""
    objects: list[Document] = []
    for path in paths:
        in_folder = path != "-" and Path(path).is_dir()
        for file in _files_below(Path(path)) if in_folder else [path]:
            for document in parse_documents(read_text(file), source_name(file)):
                # A folder also holds values files and the like, which nobody meant to apply.
                if not in_folder or (isinstance(document.data, dict) and "kind" in document.data):
                    objects += unpack(document)
    return objects


def charts_in(paths: Iterable[str]) -> Iterator[Path]:
    """The Helm charts in these folders, without their subcharts."""
    for path in paths:
        if path != "-" and Path(path).is_dir():
            charts = {file.parent for file in Path(path).rglob("Chart.yaml")}
            yield from sorted(chart for chart in charts if charts.isdisjoint(chart.parents))


def unpack(document: Document) -> Iterator[Document]:
    """The object itself, or the items of a `List`."""
    data = document.data
    if not isinstance(data, dict) or not isinstance(data.get("kind"), str):
        raise InputError(f"{document.where()}: not a Kubernetes object: it has no kind")
    if not (data["kind"].endswith("List") and "items" in data):
        yield document
        return
    if not isinstance(data["items"] or [], list):
        raise InputError(f"{document.where('items')}: items must be a list")
    for index, item in enumerate(data["items"] or []):
        # The API server leaves the kind out of a PodList's items.
        if isinstance(item, dict) and "kind" not in item and data["kind"] != "List":
            item.update(apiVersion=data.get("apiVersion"), kind=data["kind"].removesuffix("List"))
        if item is not None:
            yield from unpack(document.item("items", index))


def convert(document: Document, shape: type[T]) -> T:
    """The fields of an object that `shape` declares."""
    try:
        return msgspec.convert(plain(without_nulls(document.data)), shape)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        place = place.rpartition("`$")[2].strip("`.").removesuffix("[...]")
        steps = [step.rstrip("]") for step in place.replace("[", ".").split(".")]
        where = document.where(*(int(step) if step.isdigit() else step for step in steps))
        raise InputError(f"{where}: {place or document.data['kind']}: {problem}") from None


def _files_below(folder: Path) -> list[str]:
    files = [
        str(file)
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder}: no {', '.join(SUFFIXES)} files in this folder")
    return files
