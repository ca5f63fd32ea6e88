"""Reads a namespace's facts straight from the API server, where the cache may be an instant behind."""

from webhook.cluster.api import Api, path_of
from webhook.cluster.cache import namespace_of
from webhook.model.keyring import DATA_KEYS
from webhook.model.objects import Object, Secret, ServiceAccount
from webhook.policy.facts import Account, PullSecret
from webhook.policy.rules import Namespace

TIMEOUT = 3.0


def read_namespace(api: Api, name: str) -> Namespace:
    item = api.get(path_of("namespaces", name=name), Object, timeout=TIMEOUT)
    return namespace_of(item) if item else Namespace.of(name)


def read_pull_secrets(api: Api, namespace: str) -> dict[str, PullSecret]:
    path = path_of("secrets", namespace)
    return {
        secret.metadata.name: PullSecret.of(secret)
        for secret_type in DATA_KEYS
        for secret in api.items(path, Secret, {"fieldSelector": f"type={secret_type}"}, timeout=TIMEOUT)
    }


def read_accounts(api: Api, namespace: str) -> dict[str, Account]:
    accounts = api.items(path_of("serviceaccounts", namespace), ServiceAccount, timeout=TIMEOUT)
    return {account.metadata.name: Account.of(account) for account in accounts}
