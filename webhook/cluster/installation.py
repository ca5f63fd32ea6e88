"""Finds pullguard in a cluster."""

from contextlib import suppress
from typing import NamedTuple

from webhook.cluster.api import Api, ApiError, path_of
from webhook.cluster.lookup import if_allowed
from webhook.model.names import CONFIG_KEY, CONFIG_MAP, DEFAULT_NAMESPACE, WEBHOOK_CONFIGURATION
from webhook.model.objects import ConfigMap, WebhookConfiguration

_WEBHOOKS = path_of(
    "mutatingwebhookconfigurations", name=WEBHOOK_CONFIGURATION, group="admissionregistration.k8s.io/v1"
)


class Installation(NamedTuple):
    namespace: str
    # The ConfigMap's data. None if there is none, or if this user may not read it.
    data: dict[str, str] | None
    is_hidden: bool = False


def find_installation(api: Api) -> Installation:
    home = _home(api)

    def read() -> Installation:
        found = api.get(path_of("configmaps", home, CONFIG_MAP), ConfigMap)
        return Installation(home, found.data if found and CONFIG_KEY in (found.data or {}) else None)

    return if_allowed(read, Installation(home, None, is_hidden=True))


def _home(api: Api) -> str:
    # The registration says where, since anyone could make a ConfigMap of our name in their own namespace.
    with suppress(ApiError):
        registration = api.get(_WEBHOOKS, WebhookConfiguration)
        for webhook in registration.webhooks if registration else ():
            if webhook.client_config.service:
                return webhook.client_config.service.namespace
    return DEFAULT_NAMESPACE
