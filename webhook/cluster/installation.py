"""Finds pullguard in a cluster."""

from contextlib import suppress

from webhook.cluster.api import Api, ApiError, path_of
from webhook.model.names import CONFIG_KEY, CONFIG_MAP, DEFAULT_NAMESPACE, WEBHOOK_CONFIGURATION
from webhook.model.objects import ConfigMap, WebhookConfiguration

_WEBHOOKS = path_of(
    "mutatingwebhookconfigurations", name=WEBHOOK_CONFIGURATION, group="admissionregistration.k8s.io/v1"
)


def find_config_map(api: Api) -> ConfigMap | None:
    """The installed configuration, or None if there is none that this user may read."""
    found = None
    try:
        found = api.get(path_of("configmaps", _home(api), CONFIG_MAP), ConfigMap)
    except ApiError as error:
        if error.status != 403:
            raise
    return found if found and CONFIG_KEY in (found.data or {}) else None


def _home(api: Api) -> str:
    # The registration says where, since anyone could make a ConfigMap of our name in their own namespace.
    with suppress(ApiError):
        registration = api.get(_WEBHOOKS, WebhookConfiguration)
        for webhook in registration.webhooks if registration else ():
            if webhook.client_config.service:
                return webhook.client_config.service.namespace
    return DEFAULT_NAMESPACE
