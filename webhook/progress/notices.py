"""Events with a fixed name, which a restart or a new leader finds again instead of repeating."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from webhook.cluster.api import Api, ConflictError, NotFoundError, path_of
from webhook.cluster.events import MAX_MESSAGE_LENGTH
from webhook.model.text import hide_password, printable, shorten
from webhook.progress.wording import STALLED_REASON

TIMEOUT = 5.0


class Subject(NamedTuple):
    """A container that waits for an image."""

    namespace: str
    pod: str
    uid: str
    field_path: str
    image: str


def post_once(api: Api, subject: Subject, reason: str, message: str, *, node: str = "") -> None:
    occurrence = _occurrence(message)
    event = {
        "metadata": {"name": _name(subject, reason)},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": subject.namespace,
            "name": subject.pod,
            "uid": subject.uid,
            "fieldPath": subject.field_path,
        },
        "type": "Warning" if reason == STALLED_REASON else "Normal",
        "reason": reason,
        "source": {"component": "pullguard", "host": node},
        "firstTimestamp": occurrence["lastTimestamp"],
        "count": 1,
        **occurrence,
    }
    with suppress(ConflictError):
        api.create(path_of("events", subject.namespace), event, timeout=TIMEOUT)


def post_or_update(api: Api, subject: Subject, reason: str, message: str, *, node: str, count: int) -> None:
    # kubectl shows the age of lastTimestamp only for an Event that has happened more than once.
    change = {**_occurrence(message), "count": count}
    try:
        api.patch(path_of("events", subject.namespace, _name(subject, reason)), change, timeout=TIMEOUT)
    except NotFoundError:
        post_once(api, subject, reason, message, node=node)


def _name(subject: Subject, reason: str) -> str:
    suffix = hashlib.sha256(repr((*subject, reason)).encode()).hexdigest()[:16]
    return f"{subject.pod[:200].rstrip('.-')}.{suffix}"


def _occurrence(message: str) -> dict[str, Any]:
    return {
        "message": shorten(printable(hide_password(message)), MAX_MESSAGE_LENGTH),
        "lastTimestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
