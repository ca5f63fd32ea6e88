"""Events with a fixed name, which a restart or a new leader finds again instead of repeating."""

import hashlib
from contextlib import suppress
from typing import NamedTuple

from webhook.cluster.api import Api, ConflictError, NotFoundError, path_of
from webhook.cluster.events import event_body, occurrence
from webhook.model.objects import Metadata
from webhook.model.text import printable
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
    pod = Metadata(namespace=subject.namespace, name=subject.pod, uid=subject.uid)
    warning = reason == STALLED_REASON
    event = event_body(
        "Pod", pod, reason, printable(message), warning=warning, field_path=subject.field_path, node=node
    )
    event["metadata"] = {"name": _name(subject, reason)}
    with suppress(ConflictError):
        api.create(path_of("events", subject.namespace), event, timeout=TIMEOUT)


def post_or_update(api: Api, subject: Subject, reason: str, message: str, *, node: str, count: int) -> None:
    # kubectl shows the age of lastTimestamp only for an Event that has happened more than once.
    change = {**occurrence(printable(message)), "count": count}
    try:
        api.patch(path_of("events", subject.namespace, _name(subject, reason)), change, timeout=TIMEOUT)
    except NotFoundError:
        post_once(api, subject, reason, message, node=node)


def _name(subject: Subject, reason: str) -> str:
    suffix = hashlib.sha256(repr((*subject, reason)).encode()).hexdigest()[:16]
    return f"{subject.pod[:200].rstrip('.-')}.{suffix}"
