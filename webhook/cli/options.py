"""Flags that several commands share, and what they select."""

from collections.abc import Callable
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
        return parse_config_map(installed.data or {}, f"ConfigMap {home}/{CONFIG_MAP}"), home
    return parse_config("", "the defaults"), home
