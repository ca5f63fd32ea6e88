"""Flags that several commands share, and what they select."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from webhook.model.names import CONFIG_MAP, DEFAULT_NAMESPACE

if TYPE_CHECKING:
    from webhook.cluster.api import Api
    from webhook.model.config import Config

F = TypeVar("F", bound=Callable[..., Any])

filenames = click.option(
    "-f",
    "--filename",
    "filenames",
    multiple=True,
    type=click.Path(allow_dash=True),
    help="A file or folder to read, or - for standard input. May be repeated.",
)
namespace = click.option("-n", "--namespace", help="The namespace to use.")
all_namespaces = click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
kubeconfig = click.option("--kubeconfig", type=click.Path(dir_okay=False), help="The kubeconfig file to use.")
context = click.option("--context", help="The kubeconfig context to use.")
config = click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False),
    help="The configuration file. Default: the installed one when using a cluster, else the defaults.",
)


def output(*formats: str) -> Callable[[F], F]:
    return click.option("-o", "--output", type=click.Choice(formats), default=formats[0], show_default=True)


def connect(kubeconfig: str | None, context: str | None) -> "Api":
    # Imported here so that offline commands start quickly.
    from webhook.cluster.api import Api

    return Api.connect(kubeconfig, context)


def choose_config(config_path: str | None, api: "Api | None") -> tuple["Config", str]:
    """The configuration to use, and the namespace that pullguard is installed in."""
    from webhook.files.config import load_config, parse_config, parse_config_map

    installed = None
    if api:
        from webhook.cluster.installation import find_config_map

        installed = find_config_map(api)
    home = installed.metadata.namespace if installed else DEFAULT_NAMESPACE
    if config_path:
        return load_config(config_path), home
    if installed:
        data = installed.data or {}
        return _with_local_ca(parse_config_map(data, f"ConfigMap {home}/{CONFIG_MAP}"), data), home
    return parse_config("", "the defaults"), home


def _with_local_ca(config: "Config", config_map: dict[str, str]) -> "Config":
    """The installed `caFile` is a path in the pod. The chart keeps that file in the same ConfigMap."""
    path = config.probes.ca_file
    if path is None or Path(path).exists():
        return config
    local = None
    if pem := config_map.get(Path(path).name):
        folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        local = str(Path(folder, "ca.pem"))
        Path(local).write_text(pem)
    return config.model_copy(update={"probes": config.probes.model_copy(update={"ca_file": local})})
