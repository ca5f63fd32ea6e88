"""One thing that a status, an Event or a line of text says about a pull."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from webhook.diagnosis.classify import PULL_FAILURE_REASONS, classify, named_image
from webhook.diagnosis.messages import is_bare_pull_error
from webhook.model.causes import Cause
from webhook.model.reference import try_reference

# As long as the server waits, by default, before it posts `SlowPull`.
SLOW_AFTER = 120
SANDBOX_REASON = "FailedCreatePodSandBox"
# Our own Events. They quote failures of several images, so they are never classified.
RESCUE_REASONS = ("PullRescued", "RescueExhausted")

_PULL_WORDS = re.compile(
    r"pull(?:ing|ed)? (?:and unpack |the )?image|image ?pull|sandbox image|default image tag|inspect image"
    r"|pull policy of Never|ErrImageNeverPull|InvalidImageName|ImageInspectError",
    re.IGNORECASE,
)
_SANDBOX_WORDS = re.compile(
    r"sandbox image|create (?:pod )?sandbox|pod sandbox|CreatePodSandbox", re.IGNORECASE
)
_RESCUE = re.compile(r'"([^"]{1,1024}+)"[^"]*+"([^"]{1,1024}+)"')
_FIRST_CAUSE = re.compile(rf'": ({"|".join(Cause)})[;.]')
_RESCUE_CAUSE = re.compile(rf'" \(({"|".join(Cause)})\); trying')
# Reasons that the kubelet also gives for trouble that has nothing to do with images.
_GENERAL_REASONS = ("Failed", "BackOff", "FailedSync", "InspectFailed")
_PROGRESS_REASONS = ("Pulled", "PullProgress", "PullStalled", "SlowPull", *RESCUE_REASONS)


@dataclass(frozen=True)
class Sighting:
    reason: str
    message: str
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    image: str | None = None
    # The image that a rescue has just turned to. The message then starts with that Event's.
    rescued_to: str | None = None

    @cached_property
    def cause(self) -> Cause:
        if self.rescued_to and (left_for := _RESCUE_CAUSE.search(self.message)):
            return Cause(left_for[1])
        if self.reason in RESCUE_REASONS:
            stated = _FIRST_CAUSE.search(self.message)
            return Cause(stated[1]) if stated else Cause.UNKNOWN
        return Cause.SLOW if self.reason == "Pulling" else classify(self.message, self.reason)

    @property
    def is_sandbox(self) -> bool:
        return self.reason == SANDBOX_REASON or _SANDBOX_WORDS.search(self.message) is not None

    @property
    def move(self) -> tuple[str, str] | None:
        """The image that a rescue left, and the one that it turned to."""
        found = _RESCUE.search(self.message) if self.reason == "PullRescued" else None
        return (found[1], found[2]) if found else None

    @property
    def weight(self) -> int:
        """How telling it is. A back-off or a cancelled retry is only what follows the real cause."""
        if self.reason == "Pulling":
            return 0
        if self.reason in RESCUE_REASONS:
            return 1
        if self.cause is Cause.UNKNOWN:
            return 1 if "ack-off pulling" in self.message or len(self.message.split()) < 6 else 2
        if self.cause in (Cause.INTERRUPTED, Cause.NODE_THROTTLED) or self.reason == "SlowPull":
            return 3
        return 4

    def during(self, rescue: "Sighting") -> "Sighting":
        """A status that has yet to catch up with a rescue is about the image that was left."""
        left, new = rescue.move or (self.image, None)
        return replace(
            self, message=f"{rescue.message}. The status: {self.message}", image=left, rescued_to=new
        )

    def with_named_image(self) -> "Sighting":
        return replace(self, image=None if self.reason in RESCUE_REASONS else named_image(self.message))


def is_about_pull(reason: str, message: str, *, of_pod: bool = True) -> bool:
    """Whether an Event tells how a pull went."""
    if reason in _GENERAL_REASONS:
        return _PULL_WORDS.search(message) is not None or (
            reason == "Failed" and of_pod and is_bare_pull_error(message)
        )
    if reason == SANDBOX_REASON:
        return _PULL_WORDS.search(message) is not None or "docker://" in message
    return reason in PULL_FAILURE_REASONS or reason in _PROGRESS_REASONS


def image_key(image: str | None) -> str | None:
    """Equal for every spelling of one image: the kubelet says `nginx`, and its runtime the full name."""
    reference = try_reference(image) if image else None
    return f"{reference.name} {reference.version}" if reference else image
