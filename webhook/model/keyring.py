"""Pull Secrets, read and matched as the kubelet does."""

import base64
import binascii
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from webhook.model.patterns import Pattern
from webhook.model.reference import DOCKER_HUB, Reference

# The kubelet ignores every other type of Secret.
DATA_KEYS = {"kubernetes.io/dockerconfigjson": ".dockerconfigjson", "kubernetes.io/dockercfg": ".dockercfg"}

_URL = re.compile(r"(?:https?://)?(?:[^/?#]*@)?(?P<host>[^/?#]*+)(?P<path>[^?#]*+).*", re.DOTALL)
_MAX_KEY_LENGTH = 1024


class Match(IntEnum):
    NONE = 0
    # Docker Hub's classic key, which the kubelet uses only when no other key of the pod matches.
    FALLBACK = 1
    DIRECT = 2


@dataclass(frozen=True, slots=True)
class Credential:
    username: str = field(repr=False)
    password: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class RegistryKey:
    """One key of a Docker configuration, such as `https://*.example.com/team`."""

    host: str
    path: str

    @classmethod
    def parse(cls, key: str) -> "RegistryKey":
        url = _URL.fullmatch(key[:_MAX_KEY_LENGTH])
        assert url is not None
        path = unquote(url["path"])
        if path.startswith(("/v1/", "/v2/")):
            path = path[3:]
        return cls(url["host"], path.removeprefix("/"))

    def match(self, image: Reference) -> Match:
        # Paths are plain string prefixes: `team` also covers `team-b`.
        if image.repository.startswith(self.path) and _host_matches(self.host, image.registry):
            return Match.DIRECT
        if image.registry == DOCKER_HUB and self.host == "index.docker.io" and not self.path:
            return Match.FALLBACK
        return Match.NONE


@dataclass(frozen=True, slots=True)
class Keyring:
    """What one pull Secret offers."""

    entries: tuple[tuple[RegistryKey, Credential], ...] = ()
    # Why the kubelet would fail every pull of a pod that lists the Secret.
    problem: str | None = None
    # Offline, a grant's `covers` stands in for the Secret.
    stand_in: tuple[Pattern, ...] = ()

    def match(self, image: Reference) -> Match:
        best = Match.NONE
        for key, _ in self.entries:
            best = max(best, key.match(image))
        if self.stand_in and any(pattern.matches(image) for pattern in self.stand_in):
            return Match.DIRECT
        return best


def credentials_for(image: Reference, keyrings: Iterable[Keyring]) -> tuple[Credential, ...]:
    """The credentials that the kubelet would try, in its order."""
    matches = [(key.match(image), key, credential) for ring in keyrings for key, credential in ring.entries]
    best = max((match for match, _, _ in matches), default=Match.NONE)
    chosen = [
        (f"{key.host}/{key.path}", credential) for match, key, credential in matches if best and match is best
    ]
    chosen.sort(key=lambda entry: entry[0], reverse=True)
    return tuple(dict.fromkeys(credential for _, credential in chosen))


def read_keyring(secret_type: str, content: bytes) -> Keyring:
    """Reads the value of a Secret's `DATA_KEYS[secret_type]`."""
    if not content:
        return Keyring()
    try:
        document = json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError):
        return Keyring(problem=f"{DATA_KEYS[secret_type]} is not JSON")
    try:
        if secret_type == "kubernetes.io/dockerconfigjson":
            document = _fields(document, "the document").get("auths")
        entries = [
            (RegistryKey.parse(key), _credential(entry)) for key, entry in _object(document, "auths").items()
        ]
    except _MalformedError as error:
        return Keyring(problem=str(error))
    # A credential helper leaves empty entries behind, and those log in nowhere.
    return Keyring(tuple(entry for entry in entries if entry[1].username or entry[1].password))


def content_digest(secret_type: str, data: dict[str, bytes]) -> bytes:
    """Tells whether two Secrets hold the same, without keeping what they hold."""
    return hashlib.blake2b(repr((secret_type, sorted(data.items()))).encode(), digest_size=16).digest()


class _MalformedError(Exception):
    """Its message never quotes the Secret."""


def _object(value: Any, what: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise _MalformedError(f"{what} is not a JSON object")
    return value


def _fields(value: Any, what: str) -> dict[str, Any]:
    # Go matches JSON field names whatever their case.
    return {name.lower(): item for name, item in _object(value, what).items() if item is not None}


def _credential(entry: Any) -> Credential:
    fields = _fields(entry, "a registry's entry")
    for name in ("username", "password", "email", "auth"):
        if not isinstance(fields.setdefault(name, ""), str):
            raise _MalformedError(f"an entry's {name} is not a string")
    if not fields["auth"]:
        return Credential(fields["username"], fields["password"])
    encoded = fields["auth"].replace("\r", "").replace("\n", "")
    if "=" not in encoded:
        encoded += "=" * (-len(encoded) % 4)
    try:
        if len(encoded) % 4 or encoded.endswith("==="):
            raise binascii.Error
        decoded = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise _MalformedError("an entry's auth is not base64") from None
    username, colon, password = decoded.decode(errors="replace").partition(":")
    if not colon:
        raise _MalformedError("an entry's auth is not the base64 of username:password")
    return Credential(username, password)


def _host_matches(glob: str, host: str) -> bool:
    if "*" not in glob and "[" not in glob:
        return glob.removesuffix(":") == host
    (glob_name, glob_port), (name, port) = _go_split_port(glob), _go_split_port(host)
    globs, labels = glob_name.split("."), name.split(".")
    return glob_port == port and len(globs) == len(labels) and all(map(fnmatchcase, labels, globs))


def _go_split_port(host: str) -> tuple[str, str]:
    """Go strips an IPv6 address's brackets only when a port follows them."""
    name, colon, port = host.rpartition(":")
    if not colon or "]" in port:
        return host, ""
    return (name[1:-1] if name.startswith("[") and name.endswith("]") else name), port
