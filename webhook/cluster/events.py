"""Posts Kubernetes Events."""

import logging
from datetime import UTC, datetime
from typing import Any

from webhook.cluster.api import Api, ApiError, path_of
from webhook.model.objects import Metadata
from webhook.model.text import hide_password, printable, shorten

log = logging.getLogger(__name__)

MAX_MESSAGE_LENGTH = 4000


def event_body(
    kind: str, about: Metadata, reason: str, message: str, *, warning: bool, field_path: str, node: str = ""
) -> dict[str, Any]:
    """All of an Event but its own metadata."""
    latest = occurrence(message)
    return {
        "involvedObject": {
            "apiVersion": "v1",
            "kind": kind,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
            "fieldPath": field_path,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "source": {"component": "pullguard", "host": node},
        "firstTimestamp": latest["lastTimestamp"],
        "count": 1,
        **latest,
    }


def occurrence(message: str) -> dict[str, str]:
    """The fields that change when an Event happens again."""
    return {
        "message": shorten("\n".join(map(printable, hide_password(message).split("\n"))), MAX_MESSAGE_LENGTH),
        "lastTimestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


def post_event(
    api: Api,
    kind: str,
    about: Metadata,
    reason: str,
    message: str,
    *,
    warning: bool = False,
    field_path: str = "",
) -> None:
    """Posts an Event on a core object. A failure is logged and nothing more: Events are best effort."""
    event = event_body(kind, about, reason, message, warning=warning, field_path=field_path)
    event["metadata"] = {"generateName": f"{about.name[:200]}-"}
    try:
        api.create(path_of("events", about.namespace), event)
    except ApiError as error:
        log.warning("could not post the Event %s on %s/%s: %s", reason, about.namespace, about.name, error)
