"""Cuts a kubelet's or a runtime's message out of the words around it."""

import re
from collections.abc import Iterator, Sequence

from webhook.diagnosis.classify import classify
from webhook.diagnosis.layout import EVENT_ROW
from webhook.model.causes import Cause

MAX_WRAPPED_LINES = 12
MAX_BARE_LINES = 8

# Words that only a message about a pull starts with, and the reason of the Event that has them.
_OPENERS = {
    "Pulled": r'Successfully pulled image|Container image "[^"]{1,1024}+" already present',
    "PullRescued": r'Could not pull "[^"]{1,1024}+" \([a-z-]{1,30}+\); trying',
    "RescueExhausted": r"No candidate is left",
    "PullStalled": r'Pull of image "[^"]{1,1024}+" has moved no',
    "SlowPull": r'Pulling image "[^"]{1,1024}+" for \d',
    "PullProgress": r'Pulling image "[^"]{1,1024}+": \d{1,3}+%',
    "Failed": r"(?i:(?:failed to (?:create pod sandbox|get sandbox image)(?=.{0,300}?pull)"
    r"|failed (?:to pull|pulling) (?:and unpack )?image"
    r"|back-off pulling image|failed to (?:apply default image tag|inspect image|resolve reference)"
    r"|error pulling image|pull access denied|initializing source docker|PullImage \\?\"))"
    r'|Container image \\?"[^"]{1,1024}+" is not present',
}
_OPENER = re.compile("|".join(f"(?P<{reason}>{words})" for reason, words in _OPENERS.items()))
# The same runtime fails in other ways too, so these count only with a cause.
_RUNTIME_ERROR = re.compile(
    r"rpc error: |ErrImagePull: |Error response from daemon"
    r"|failed to (?:do request|copy|register layer|authorize)"
    r"|pinging (?:container|docker) registry|reading manifest |pull QPS exceeded|toomanyrequests"
    r"|error pinging |copying system image|writing blob|no matching manifest|layer verification failed"
)
_OTHER_TROUBLE = re.compile(
    r"(?i)MountVolume|AttachVolume|probe failed|OCI runtime|network for (?:sandbox|pod)|no such container"
    r"|(?:create|start)(?: containerd)? (?:container|task)|executable file|Error from server|secrets? \""
    r"|configmap \"|command not found|connect to the server|connection to the server|ContainerStatus"
)
_ONLY_OF_PULLS = (Cause.NODE_THROTTLED, Cause.HTTP_ONLY, Cause.UNTRUSTED_CERTIFICATE)
_CUT_OPENER = re.compile(
    r"(?:Failed to|Back-off|Container|Pull of)(?: [a-z]{1,9}+){0,4}+$|(?:Container|Pull of) image \""
    r"|PullRescued|RescueExhausted|FailedCreatePodSandBox"
)
_NEW_MESSAGE = re.compile(r"Failed to [pa]|Back-off|Successfully|Container image|Pull(?:ing| of) image")
_LOOSE_ENDS = (
    " status",
    " code",
    " from",
    " HEAD",
    " GET",
    " request",
    " to",
    " Get",
    " Head",
    " for",
    " in",
)
_END_OF_SENTENCE = re.compile(r"[.!?](?= [A-Z]|$)|`| ?[^\x00-\u036f]| (?:Reason|Ready|Restart Count): ")
_NEW_ITEM = re.compile(
    r"[$#`>|{}]|- |[A-Z][A-Za-z ]{0,30}+:(?: |$)|[EWIF]\d{4} |[A-Z][a-z]{2} \d|time=|\d{4}-\d\d-"
    r"|\"?(?:reason|name|image|imageID|ready|state|lastState|started|restartCount)\"?:|\S{1,80}[$#] "
)


def paragraphs(lines: Sequence[str]) -> Iterator[str]:
    """The lines, with each message that was folded over several of them joined again."""
    index = 0
    while index < len(lines):
        text, limit = lines[index], min(len(lines), index + MAX_WRAPPED_LINES)
        index += 1
        if _OPENER.search(text) or _RUNTIME_ERROR.search(text) or _CUT_OPENER.search(text):
            while index < limit and _continues(text, lines[index]):
                text = text.removesuffix("\\") + " " + lines[index].removeprefix("\\")
                index += 1
        yield text


def find_message(text: str) -> tuple[str, str] | None:
    """The reason and the words of the message about a pull in this text."""
    if opener := _OPENER.search(text):
        if opener.lastgroup == "RescueExhausted":
            return opener.lastgroup, text[opener.start() :]
        return opener.lastgroup or "", _without_prose(text[opener.start() :])
    if (error := _RUNTIME_ERROR.search(text)) and not _OTHER_TROUBLE.search(text):
        message = _without_prose(text[error.start() :])
        if classify(message) is not Cause.UNKNOWN:
            return "Failed", message
    return None


def find_bare_error(lines: Sequence[str]) -> str | None:
    """For a paste of one error, where no wording of the kubelet's says that it is about a pull."""
    if len(lines) > MAX_BARE_LINES:
        return None
    for line in lines:
        looks_like_error = len(lines) == 1 or ":" in line
        if looks_like_error and not EVENT_ROW.search(line) and not _OTHER_TROUBLE.search(line):
            message = _without_prose(line)
            if classify(message) is not Cause.UNKNOWN:
                return message
    return None


def is_bare_pull_error(message: str) -> bool:
    """For a pod's `Failed` Event that does not say what failed."""
    cause = Cause.UNKNOWN if _OTHER_TROUBLE.search(message) else classify(message)
    # The kubelet puts `Error: ` before a failure to make a container, which can time out or lack a file too.
    return cause in _ONLY_OF_PULLS if "Error: " in message else cause is not Cause.UNKNOWN


def _continues(text: str, line: str) -> bool:
    if not line or EVENT_ROW.search(line) or _NEW_MESSAGE.match(line):
        return False
    if text.endswith((":", "=", "\\")):
        return True
    if _NEW_ITEM.match(line) or ("ack-off pulling" in text and text.endswith('"')):
        return False
    # Go's errors are chains joined by colons, and a person's next sentence seldom is.
    in_chain = ":" in line and line.isascii() and not line[0].isupper() and not _OPENER.match(line)
    return (
        in_chain or text.endswith(_LOOSE_ENDS) or text.count('"') % 2 == 1 or classify(text) is Cause.UNKNOWN
    )


def _without_prose(text: str) -> str:
    """Ends the message where a sentence ends, once it has told its cause: the rest may be guesswork."""
    for _, end in zip(range(8), _END_OF_SENTENCE.finditer(text), strict=False):
        message = text[: end.start()]
        complete = message.startswith("Back-off") and message.endswith('"') and message.count('"') == 2
        if complete or classify(message) is not Cause.UNKNOWN:
            return message
    return text
