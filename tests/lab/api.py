"""A small, thread-safe Kubernetes client that shares no code with the product's."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

import urllib3

from .authority import CA

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_WARNING = re.compile(r'299 - "((?:[^"\\]|\\.)*)"')


class ApiFailure(Exception):  # noqa: N818 (a Status object's own word for it)
    def __init__(self, status: int, message: str):
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class Reply(NamedTuple):
    status: int
    json: Any  # Text, where the body is not JSON.
    warnings: list[str]

    def checked(self) -> Any:
        if self.status >= 400:
            message = self.json.get("message", "") if isinstance(self.json, dict) else self.json
            raise ApiFailure(self.status, message)
        return self.json


@dataclass(frozen=True)
class _Resource:
    root: str
    plural: str
    namespaced: bool


class Api:
    """A `kind` is a kind or its plural, in any case. A missing namespace is `default`, except in `list`."""

    def __init__(self, url: str, ca: CA, token: str):
        self.url = url
        self.ca = ca
        self.token = token
        self._resources: dict[str, _Resource] = {}
        self._pool = urllib3.PoolManager(maxsize=64, ssl_context=ca.client_context(), retries=False)

    def request(self, method, path, body=None, *, query=None, headers=None, token=None, timeout=60) -> Reply:
        """Call the API server as admin, or with `token`. No status raises."""
        response = self._pool.request(
            method,
            self.url + path + (f"?{urlencode(query)}" if query else ""),
            body=None if body is None else json.dumps(body).encode(),
            headers={
                "Authorization": f"Bearer {token or self.token}",
                "Content-Type": "application/json",
                **(headers or {}),
            },
            timeout=timeout,
        )
        is_json = "json" in response.headers.get("Content-Type", "")
        warnings = _WARNING.findall(response.headers.get("Warning", ""))
        return Reply(
            response.status,
            json.loads(response.data) if is_json else response.data.decode(errors="replace"),
            [re.sub(r"\\(.)", r"\1", text).encode("latin-1").decode() for text in warnings],
        )

    def path(self, kind, name=None, namespace=None, subresource=None) -> str:
        resource = self._resource(kind)
        if name and not namespace:
            namespace = "default"
        scope = f"namespaces/{namespace}" if resource.namespaced and namespace else None
        return "/".join(filter(None, [resource.root, scope, resource.plural, name, subresource]))

    def submit(self, obj, dry_run=False) -> Reply:
        """Like `create`, but returns the whole reply, with its warnings, even for a denial."""
        path = self.path(obj["kind"], namespace=obj["metadata"].get("namespace") or "default")
        return self.request("POST", path, obj, query={"dryRun": "All"} if dry_run else None)

    def create(self, obj, dry_run=False) -> dict:
        return self.submit(obj, dry_run).checked()

    def get(self, kind, name, namespace=None) -> dict | None:
        reply = self.request("GET", self.path(kind, name, namespace))
        return None if reply.status == 404 else reply.checked()

    def list(self, kind, namespace=None, **query) -> list[dict]:
        """`query` is in the API's spelling: `labelSelector="app=web"`."""
        return self.request("GET", self.path(kind, namespace=namespace), query=query).checked()["items"]

    def replace(self, obj) -> dict:
        path = self.path(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace"))
        return self.request("PUT", path, obj).checked()

    def patch(
        self, kind, name, body, namespace=None, subresource=None, *, strategy="strategic-merge"
    ) -> dict:
        """A list is a JSON Patch. A dict is a strategic merge, unless `strategy` is "merge"."""
        flavour = "json" if isinstance(body, list) else strategy
        path = self.path(kind, name, namespace, subresource)
        headers = {"Content-Type": f"application/{flavour}-patch+json"}
        return self.request("PATCH", path, body, headers=headers).checked()

    def delete(self, kind, name, namespace=None, *, missing_ok=False, **options) -> None:
        """`options` are DeleteOptions: `gracePeriodSeconds=0`."""
        reply = self.request("DELETE", self.path(kind, name, namespace), options or None)
        if not (missing_ok and reply.status == 404):
            reply.checked()

    def watch(self, kind, namespace=None, *, seconds=5, **query):
        """Yield watch events until the server ends the stream, after `seconds`."""
        query = {"watch": "true", "timeoutSeconds": seconds, **query}
        response = self._pool.request(
            "GET",
            f"{self.url}{self.path(kind, namespace=namespace)}?{urlencode(query)}",
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=seconds + 30,
            preload_content=False,
        )
        with response:
            if response.status != 200:
                raise ApiFailure(response.status, response.data.decode(errors="replace"))
            unfinished = b""
            for chunk in response.stream():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def _resource(self, kind: str) -> _Resource:
        # The core group goes first, so that "Event" is not the one in events.k8s.io.
        for root in ("/api", "/apis"):
            if kind.lower() not in self._resources:
                self._discover(root)
        if kind.lower() not in self._resources:
            raise ApiFailure(404, f"the server has no kind {kind!r}")
        return self._resources[kind.lower()]

    def _discover(self, root: str) -> None:
        for group in self.request("GET", root, headers={"Accept": _DISCOVERY}).checked()["items"]:
            for version in group["versions"]:
                base = "/".join(filter(None, [root, group["metadata"].get("name"), version["version"]]))
                for entry in version.get("resources", []):
                    resource = _Resource(base, entry["resource"], entry["scope"] == "Namespaced")
                    self._resources.setdefault(entry["responseKind"]["kind"].lower(), resource)
                    self._resources.setdefault(resource.plural, resource)
