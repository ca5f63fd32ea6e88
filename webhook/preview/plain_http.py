"""Learns from the running webhook which registries speak only HTTP, since it denies by its own probes."""

import time
from collections.abc import Iterable
from contextlib import suppress

from webhook.background import results_of
from webhook.cluster.api import Api
from webhook.cluster.asking import NoExplanationError, ask_about_images
from webhook.model.access import Evidence
from webhook.model.causes import Cause
from webhook.model.explanation import UNKNOWN
from webhook.model.reference import Reference
from webhook.policy.candidates import Candidate
from webhook.registry.health import RegistryHealth

MAX_HOSTS = 200
THREADS = 8
# The webhook waits a second for a new host, and its probe takes up to five.
ATTEMPTS, PAUSE = 4, 1


def learn_from_webhook(
    api: Api, wanted: Iterable[tuple[str, Candidate]], health: RegistryHealth
) -> list[str]:
    """Takes namespaces with the candidates that they use. Returns the hosts that it could not ask about."""
    samples = {
        each.image.registry: (namespace, each.image)
        for namespace, each in wanted
        if each.access.http == "detect" and not each.access.on_node
    }
    asked = list(samples.values())[:MAX_HOSTS]
    states = results_of(lambda sample: _state_of_host(api, *sample), asked, THREADS)
    for (_, image), state in zip(asked, states, strict=True):
        if state:
            del samples[image.registry]
        if state == Cause.HTTP_ONLY:
            health.pinged(image.registry, False, Evidence(Cause.HTTP_ONLY))
    return sorted(samples)


def _state_of_host(api: Api, namespace: str, image: Reference) -> str | None:
    """None if the webhook does not answer, or does not probe that host for plain HTTP."""
    # The files may be what creates their namespace.
    for place in dict.fromkeys([namespace, api.namespace]):
        with suppress(NoExplanationError):
            for attempt in range(ATTEMPTS):
                time.sleep(PAUSE if attempt else 0)
                states = (
                    each.host_state
                    for explained in ask_about_images(api, place, [str(image)]).images
                    for each in explained.candidates
                    if each.image.startswith(f"{image.registry}/") and each.http == "detect"
                )
                if (state := next(states, None)) != UNKNOWN:
                    break
            return state
    return None
