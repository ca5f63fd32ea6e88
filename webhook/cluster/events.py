"""Posts Kubernetes Events."""

import logging
from datetime import UTC, datetime

from webhook.cluster.api import Api, ApiError, path_of
from webhook.model.objects import Metadata
from webhook.model.text import hide_password, printable, shorten

log = logging.getLogger(__name__)

MAX_MESSAGE_LENGTH = 4000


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
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": f"{about.name[:200]}-"},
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
        "message": shorten("\n".join(map(printable, hide_password(message).split("\n"))), MAX_MESSAGE_LENGTH),
        "source": {"component": "pullguard"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        api.create(path_of("events", about.namespace), event)
    except ApiError as error:
        log.warning("could not post the Event %s on %s/%s: %s", reason, about.namespace, about.name, error)
