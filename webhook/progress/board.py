"""The pulls under way, worked out from pods and their Events."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

from webhook.model.objects import Event, LivePod
from webhook.progress.history import History, Note, is_about_a_pull, waiting_slots
from webhook.progress.wording import Progress

# Events and pods come by separate watches, so a history may arrive first. Most belong to pods that run.
MAX_UNCLAIMED_HISTORIES = 5000


@dataclass(frozen=True, slots=True)
class Pull:
    pod: LivePod
    container: str
    field_path: str
    image: str
    # Seconds since the epoch, by the node's clock.
    since: float
    # An inference: a kubelet announces a pull before it queues it, and by default runs one at a time.
    queued: bool
    progress: Progress | None
    stalled: bool


class Board:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._pods: dict[tuple[str, str], LivePod] = {}
        self._histories: dict[tuple[str, str], History] = {}
        self._unclaimed: OrderedDict[tuple[str, str], History] = OrderedDict()
        self._lock = threading.Lock()

    def pod_changed(self, pod: LivePod) -> None:
        place = (pod.metadata.namespace, pod.metadata.name)
        with self._lock:
            self._forget(place)
            if pod.spec.node_name and waiting_slots(pod):
                self._pods[place] = pod
                self._histories[_identity(pod)] = self._unclaimed.pop(_identity(pod), History())

    def pod_deleted(self, namespace: str, name: str) -> None:
        with self._lock:
            self._forget((namespace, name))

    def event_changed(self, event: Event) -> None:
        if not is_about_a_pull(event):
            return
        # The Event's own namespace, so that nobody can speak for a pod in another.
        identity = (event.metadata.namespace, event.involved_object.uid)
        with self._lock:
            history = self._histories.get(identity) or self._unclaimed.pop(identity, History())
            history.add(event)
            if identity not in self._histories:
                self._set_aside(identity, history)

    def pulls(self) -> list[Pull]:
        """Oldest first."""
        with self._lock:
            histories = ((pod, self._histories[_identity(pod)]) for pod in self._pods.values())
            found = [
                (note, history.current_report, pod)
                for pod, history in histories
                if (note := history.under_way)
            ]
        pulls, busy_nodes = [], set()
        for note, report, pod in sorted(found, key=lambda entry: entry[0].at):
            if (container := _waiting_container(pod, note)) is None:
                continue
            progress = report.progress if report else None
            queued = pod.spec.node_name in busy_nodes and not report
            stalled = bool(report and report.stalled)
            pulls.append(
                Pull(pod, container, note.field_path, note.image, note.at.time, queued, progress, stalled)
            )
            busy_nodes.add(pod.spec.node_name)
        return pulls

    def running_pull(self, pod: LivePod) -> Note | None:
        """The start of the pull that this pod is in, unless it has stalled."""
        with self._lock:
            history = self._histories.get(_identity(pod), History())
            report = history.current_report
            return None if report and report.stalled else history.under_way

    def _forget(self, place: tuple[str, str]) -> None:
        if pod := self._pods.pop(place, None):
            history = self._histories.pop(_identity(pod))
            if history != History():
                self._set_aside(_identity(pod), history)

    def _set_aside(self, identity: tuple[str, str], history: History) -> None:
        self._unclaimed[identity] = history
        if len(self._unclaimed) > MAX_UNCLAIMED_HISTORIES:
            self._unclaimed.popitem(last=False)


def _identity(pod: LivePod) -> tuple[str, str]:
    return pod.metadata.namespace, pod.metadata.uid or pod.metadata.name


def _waiting_container(pod: LivePod, note: Note) -> str | None:
    """Events get lost, so a pull also ends when its container stops waiting."""
    slots = waiting_slots(pod)
    if note.field_path:
        return next((slot.name for slot in slots if slot.field_path == note.field_path), None)
    return next((slot.name for slot in slots if slot.image == note.image), None)
