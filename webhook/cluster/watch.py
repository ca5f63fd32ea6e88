"""Follows one kind of object through disconnects, expired versions and silent connections."""

import logging
import random
import threading
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import msgspec

from webhook import metrics
from webhook.cluster.api import Api, ApiError
from webhook.model.objects import Object

T = TypeVar("T", bound=Object)

log = logging.getLogger(__name__)

# The API server ends each watch after this long, so a longer silence means a dead connection.
WATCH_SECONDS = 20
GRACE_SECONDS = 5


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Watch(Generic[T]):
    """Reports every object to `changed`, at first and on each change, and keeps none itself.

    When its place in the stream is lost it lists again: `changed` sees unchanged objects once more, and
    `deleted` gets the namespace and name of those that went meanwhile. An object that `wanted` turns
    down counts as deleted.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        shape: type[T],
        changed: Callable[[T], None],
        deleted: Callable[[str, str], None] | None = None,
        *,
        query: Mapping[str, str] | None = None,
        metadata_only: bool = False,
        wanted: Callable[[T], bool] = lambda _: True,
    ) -> None:
        self._api, self._path, self._shape = api, path, shape
        self._changed, self._deleted, self._wanted = changed, deleted, wanted
        self._version = ""
        self._query, self._metadata_only = query or {}, metadata_only
        self._keys: set[str] = set()
        self.resource = path.rpartition("/")[2]
        # Set for good once the first list is complete.
        self.synced = threading.Event()
        # False from a failure until the API server is heard again.
        self.current = False

    def run(self, stopping: threading.Event) -> None:
        pause = 0.0
        while not stopping.wait(pause * random.uniform(0.5, 1)):
            try:
                if not self._version:
                    self._list()
                self._follow()
                self.current, pause = True, 0
            except (ApiError, msgspec.DecodeError) as error:
                self.current = False
                # A lost connection leaves our place in the stream good; a refusal such as 410 does not.
                if not isinstance(error, ApiError) or error.status:
                    self._version = ""
                pause = min(pause * 2 + 0.25, 4)
                metrics.WATCH_FAILURES.labels(self.resource).inc()
                log.warning("watching %s: %s", self.resource, error)

    def _list(self) -> None:
        gone, version = set(self._keys), ""
        for page in self._api.pages(self._path, self._shape, self._query, metadata_only=self._metadata_only):
            version = page.metadata.resource_version
            for item in page.items or ():
                gone.discard(_key(item))
                self._report_change(item)
        for key in gone:
            self._report_deletion(key)
        self._version, self.current = version, True
        self.synced.set()

    def _follow(self) -> None:
        query = {
            **self._query,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        silence = WATCH_SECONDS + GRACE_SECONDS
        for line in self._api.watch_lines(
            self._path, query, silence=silence, metadata_only=self._metadata_only
        ):
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=_Status)
                raise ApiError(status.code, f"the watch ended with {status.code}: {status.message}")
            item = msgspec.json.decode(event.object, type=self._shape)
            self._version, self.current = item.metadata.resource_version, True
            if event.type == "DELETED":
                self._report_deletion(_key(item))
            elif event.type != "BOOKMARK":
                self._report_change(item)

    def _report_change(self, item: T) -> None:
        if not self._wanted(item):
            self._report_deletion(_key(item))
            return
        if self._deleted:
            self._keys.add(_key(item))
        self._changed(item)

    def _report_deletion(self, key: str) -> None:
        if self._deleted and key in self._keys:
            self._keys.discard(key)
            namespace, _, name = key.partition("/")
            self._deleted(namespace, name)


def _key(item: Object) -> str:
    return f"{item.metadata.namespace}/{item.metadata.name}"
