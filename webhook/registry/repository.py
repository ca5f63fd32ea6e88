"""Reads from and writes to one repository of a registry, streaming its blobs."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from webhook.model.causes import Cause
from webhook.model.duration import format_duration
from webhook.model.size import format_size
from webhook.net.chunks import Chunk
from webhook.net.errors import RegistryError
from webhook.net.sockets import Deadline
from webhook.net.transport import Body, HungUpError, RefusedError, Reply
from webhook.net.urls import Url
from webhook.registry.manifests import (
    MAX_MANIFEST_SIZE,
    MEDIA_TYPES,
    OCI_INDEX,
    Descriptor,
    RawManifest,
    Referrer,
    parse_referrers,
)
from webhook.registry.refusals import push_refusal
from webhook.registry.session import Session, refusal

ATTEMPTS = 5
LONGEST_PAUSE = 60
# One request may last this long, and may move no byte for that long.
REQUEST_SECONDS, IDLE_SECONDS = 6 * 3600, 120
MAX_REFERRER_PAGES = 100
# Up to this size, sending a blob twice after a refusal costs less than a second request does.
SMALL_BLOB = 8 * 2**20

_ACCEPT = {"Accept": ", ".join(MEDIA_TYPES)}
_BUSY = (408, 429, 502, 503, 504)
# For a write, 500 often means a full disk.
_BUSY_FOR_READS = (*_BUSY, 500)
# What a registry may tell a pusher about a repository that does not exist yet, or takes no pushes.
_REFUSALS_OF_PUSHERS = (400, 401, 403, 405, 412)
# What Distribution says of a manifest while somebody else writes one of its parts again.
_PART_IN_FLUX = re.compile(rb"DIGEST_INVALID|MANIFEST_BLOB_UNKNOWN")


class Repository:
    """Safe to share between threads. Calls raise `RegistryError` or `ProbeForbiddenError`."""

    def __init__(self, name: str, session: Session) -> None:
        self.name, self._session = name, session
        self._has_listed_referrers = False
        # The registry may have no such list, or may keep it from this login.
        self.has_refused_referrers = False

    @property
    def has_login(self) -> bool:
        return self._session.credential is not None

    def anonymous(self) -> "Repository":
        """The same repository, as someone without a login sees it."""
        return Repository(self.name, replace(self._session, credential=None, pushes=False))

    def digest_of(self, version: str) -> str | None:
        """The digest that a tag or digest leads to, or None if there is none that a pusher may see."""
        reply = self._request("HEAD", f"manifests/{version}", _ACCEPT)
        if reply.status == 405 or (reply.status == 200 and "Docker-Content-Digest" not in reply.headers):
            return found.digest if (found := self.manifest(version)) else None
        return reply.headers["Docker-Content-Digest"] if self._is_found(reply) else None

    def manifest(self, version: str) -> RawManifest | None:
        """None only if the registry says that it has none, so that nothing is overwritten unseen."""
        reply = self._request("GET", f"manifests/{version}", _ACCEPT)
        if reply.status == 404:
            return None
        if reply.status != 200:
            raise refusal(self.name, reply.status)
        if reply.body is None:
            raise RegistryError(Cause.CORRUPT_IMAGE, f"{self.name} has a manifest of over 4 MiB")
        return RawManifest(reply.body, reply.headers.get("Content-Type", "").partition(";")[0].strip())

    def referrers(self, digest: str) -> list[Referrer] | None:
        """The manifests about this one, or None if the registry keeps no such list."""
        found: list[Referrer] = []
        url, room = self._url(f"referrers/{digest}"), MAX_MANIFEST_SIZE
        for _ in range(MAX_REFERRER_PAGES):
            reply = self._request("GET", url, {"Accept": OCI_INDEX})
            if reply.status != 200:
                if not found and self._means_no_list(reply.status):
                    self.has_refused_referrers |= reply.status in (401, 403)
                    return None
                raise refusal(f"the list of referrers in {self.name}", reply.status)
            if reply.body is None or (room := room - len(reply.body)) < 0:
                break
            if (page := parse_referrers(reply.body, self.name)) is None:
                if self._has_listed_referrers:
                    raise RegistryError(
                        Cause.CORRUPT_IMAGE, f"{self.name} sent a malformed list of referrers"
                    )
                return None
            found += page
            self._has_listed_referrers = True
            if not (link := reply.headers.get("Link", "").partition("<")[2].partition(">")[0]):
                return found
            url = self._session.located(url, link)
        limits = f"4 MiB or {MAX_REFERRER_PAGES} pages"
        raise RegistryError(Cause.CORRUPT_IMAGE, f"{self.name} has a list of referrers of over {limits}")

    def has_blob(self, digest: str) -> bool:
        return self._is_found(self._request("HEAD", f"blobs/{digest}"))

    def read_blob(self, blob: Descriptor) -> Iterator[Chunk]:
        """Yields a blob's bytes. A download that is cut off goes on from where it was."""
        position = failures = 0
        while position < blob.size:
            began_at = position
            try:
                for chunk in self._download(blob, position):
                    position += len(chunk)
                    yield chunk
                problem = RegistryError(Cause.CORRUPT_IMAGE, f"{self.name} ends {blob.digest} too early")
            except RegistryError as error:
                if error.cause is not Cause.UNREACHABLE:
                    raise
                problem = error
            failures = 0 if position > began_at else failures + 1
            if failures == ATTEMPTS:
                raise problem
            time.sleep(0.1 * (2**failures - 1))

    def mount_blob(self, digest: str, source: str) -> bool:
        """Takes a blob from another repository of this registry, if that is allowed."""
        path = source.partition("/")[2]
        session = replace(self._session, mounts_from=path)
        reply = self._request("POST", f"blobs/uploads/?mount={digest}&from={path}", session=session)
        if reply.status == 202:
            self._abandon(self._next_url(self._url(""), reply))
        return reply.status == 201

    def write_blob(self, blob: Descriptor, content: Body) -> None:
        """Uploads a blob, starting again if the connection breaks. `content` is called for each attempt."""
        for attempt in range(ATTEMPTS):
            url = self._url("blobs/uploads/")
            url = self._next_url(url, self._push("POST", url))
            try:
                self._upload(url, blob, content)
                return
            except BaseException as error:
                self._abandon(url)
                if not (isinstance(error, RegistryError) and error.cause is Cause.UNREACHABLE):
                    raise
                if attempt == ATTEMPTS - 1:
                    tries = f"in each of {ATTEMPTS} attempts at a blob of {format_size(blob.size)}"
                    advice = "a proxy on the way may limit a request's size or time"
                    raise RegistryError(error.cause, f"{error} {tries}; {advice}") from None
            time.sleep(0.1 * 2**attempt)

    def write_manifest(self, version: str, manifest: RawManifest) -> bool:
        """Writes the manifest's own bytes. Returns whether the registry now lists it under its subject."""
        headers = {"Content-Type": manifest.media_type, "Content-Length": str(len(manifest.content))}
        for attempt in range(ATTEMPTS):
            time.sleep(0.1 * (2**attempt - 1))
            reply = self._request("PUT", f"manifests/{version}", headers, body=manifest.content)
            if reply.status != 400 or not _PART_IN_FLUX.search(reply.body or b""):
                break
        self._require_success(reply)
        stored = reply.headers.get("Docker-Content-Digest", manifest.digest)
        if stored.startswith("sha256:") and stored != manifest.digest:
            raise RegistryError(
                Cause.CORRUPT_IMAGE, f"{self.name} changed the manifest, and with it the digest"
            )
        return "OCI-Subject" in reply.headers

    def _upload(self, url: Url, blob: Descriptor, content: Body) -> None:
        """Sends the bytes in one request, since registries disagree on the size of chunks."""
        streamed = {"Content-Type": "application/octet-stream"}
        sized = {**streamed, "Content-Length": str(blob.size)}
        if blob.size <= SMALL_BLOB:
            self._push("PUT", _with_digest(url, blob), sized, content)
            return
        # With no length, as `docker push` sends it. Distribution then stores it in half as many writes.
        reply = self._request("PATCH", url, streamed, body=content)
        if reply.status == 411:
            reply = self._request("PATCH", url, sized, body=content)
        # The token may have expired meanwhile, and then only the empty closing request is repeated.
        url = self._next_url(url, self._require_success(reply))
        self._push("PUT", _with_digest(url, blob), {"Content-Length": "0"})

    def _abandon(self, upload: Url) -> None:
        """Frees an unfinished upload. If that fails, the registry purges it in time."""
        try:
            replace(self._session, deadline=Deadline(5)).request("DELETE", upload)
        except RegistryError:
            return

    def _download(self, blob: Descriptor, position: int) -> Iterator[Chunk]:
        wanted = {"Range": f"bytes={position}-{blob.size - 1}"} if position else {}
        reply = self._request("GET", f"blobs/{blob.digest}", wanted, stream=True)
        if reply.chunks is None:
            cause = Cause.CORRUPT_IMAGE if reply.status == 404 else refusal(self.name, reply.status).cause
            raise RegistryError(cause, f"{self.name} answered {reply.status} for its blob {blob.digest}")
        if reply.status == 206 and not reply.headers.get("Content-Range", "").startswith(
            f"bytes {position}-"
        ):
            raise RegistryError(Cause.REGISTRY_ERROR, f"{self.name} resumed a download at the wrong place")
        length = reply.headers.get("Content-Length", "")
        if reply.status == 200 and re.fullmatch(r"[0-9]{1,18}", length) and int(length) != blob.size:
            sizes = f"{int(length):,} bytes, and its manifest says {blob.size:,}"
            raise RegistryError(Cause.CORRUPT_IMAGE, f"the blob {blob.digest} of {self.name} has {sizes}")
        # Ranges are optional, so the blob may come from its beginning again.
        unwanted = position if reply.status == 200 else 0
        for chunk in reply.chunks:
            if len(chunk) > unwanted:
                yield chunk[unwanted:] if unwanted else chunk
            unwanted = max(unwanted - len(chunk), 0)

    def _push(
        self, method: str, url: Url, headers: Mapping[str, str] = {}, body: Body | None = None
    ) -> Reply:
        return self._require_success(self._request(method, url, headers, body=body))

    def _require_success(self, reply: Reply) -> Reply:
        if not 200 <= reply.status < 300:
            raise push_refusal(self.name, reply)
        return reply

    def _request(
        self,
        method: str,
        place: Url | str,
        headers: Mapping[str, str] = {},
        *,
        body: Body | bytes | None = None,
        stream: bool = False,
        session: Session | None = None,
    ) -> Reply:
        """One request, repeated while the registry is busy or restarts. A blob's caller handles a cut."""
        url = self._url(place) if isinstance(place, str) else place
        is_blob, busy = stream or callable(body), _BUSY_FOR_READS if method in ("GET", "HEAD") else _BUSY
        content = (lambda: iter([body])) if isinstance(body, bytes) else body
        for attempt in range(ATTEMPTS):
            deadline = Deadline(REQUEST_SECONDS if is_blob else IDLE_SECONDS, idle=IDLE_SECONDS)
            asking = replace(session or self._session, deadline=deadline)
            try:
                reply = asking.request(
                    method, url, headers, limit=MAX_MANIFEST_SIZE, body=content, stream=stream
                )
            except (HungUpError, RefusedError):
                if is_blob or attempt == ATTEMPTS - 1:
                    raise
                time.sleep(0.1 * 2**attempt)
                continue
            except RegistryError as error:
                # The token service has limits of its own.
                if error.cause is not Cause.RATE_LIMITED or attempt == ATTEMPTS - 1:
                    raise
                time.sleep(0.5 * 2**attempt)
                continue
            asked = reply.headers.get("Retry-After", "")
            pause = int(asked[:9]) if asked.isascii() and asked.isdigit() else 0.5 * 2**attempt
            # A used-up quota comes back in hours, so waiting for it would only hold up the other images.
            if reply.status == 429 and pause > LONGEST_PAUSE:
                wait = format_duration(pause)
                raise RegistryError(Cause.RATE_LIMITED, f"{self.name} answered 429, and asks to wait {wait}")
            if reply.status not in busy or attempt == ATTEMPTS - 1 or pause > LONGEST_PAUSE:
                break
            time.sleep(pause)
        return reply

    def _means_no_list(self, status: int) -> bool:
        """Registries that predate the list of referrers refuse it in many ways, but do so every time."""
        return status == 404 or ((400 <= status <= 406 or status == 501) and not self._has_listed_referrers)

    def _is_found(self, reply: Reply) -> bool:
        # A pusher learns why it is refused from the push itself, since a HEAD's reply has no body.
        if reply.status == 404 or (self._session.pushes and reply.status in _REFUSALS_OF_PUSHERS):
            return False
        if reply.status != 200:
            raise refusal(self.name, reply.status)
        return True

    def _next_url(self, url: Url, reply: Reply) -> Url:
        return self._session.located(url, reply.headers.get("Location", ""))

    def _url(self, path: str) -> Url:
        return Url(self._session.registry, f"/v2/{self._session.repository}/{path}")


def _with_digest(url: Url, blob: Descriptor) -> Url:
    return Url(url.origin, f"{url.target}{'&' if '?' in url.target else '?'}digest={blob.digest}")
