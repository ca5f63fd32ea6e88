"""Renders the chart."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.lab import tool

ROOT = Path(__file__).parents[2]
CHART = ROOT / "manifests/chart"


class RenderError(Exception):
    pass


def render(values=None, *flags, kubernetes="1.34.0", namespace="pullguard") -> list[dict]:
    options = [f"--namespace={namespace}", f"--kube-version={kubernetes}", "--values=-", *flags]
    return _documents([tool("helm"), "template", "pullguard", CHART, *options], json.dumps(values or {}))


def kustomize(folder: str) -> list[dict]:
    return _documents([tool("kubectl"), "kustomize", ROOT / folder])


def find(objects, kind, name="pullguard") -> dict:
    (found,) = (obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == (kind, name))
    return found


def webhooks(objects) -> dict[str, dict]:
    """By the first word of their names."""
    return {hook["name"].split(".")[0]: hook for obj in objects for hook in obj.get("webhooks", ())}


def pod_spec(objects, kind="Deployment", name="pullguard") -> dict:
    return find(objects, kind, name)["spec"]["template"]["spec"]


def _documents(command, stdin="") -> list[dict]:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    # A warning is a fault too.
    if done.returncode or done.stderr:
        raise RenderError(done.stderr)
    return [document for document in yaml.load_all(done.stdout, yaml.CSafeLoader) if document]
