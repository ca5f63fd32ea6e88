"""The pods and workloads of files or of a cluster, each as the pod that admission would see."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from webhook.files.documents import Document
from webhook.files.manifests import convert
from webhook.model.names import MIRROR_POD_ANNOTATION, ORIGINALS_ANNOTATION, RESCUE_ANNOTATION
from webhook.model.objects import Object, Pod, Slot, Workload, is_workload, template_path
from webhook.policy.decision import Request

if TYPE_CHECKING:
    from webhook.cluster.api import Api


_CLUSTER = "the cluster"


@dataclass(frozen=True)
class Subject:
    kind: str
    namespace: str
    name: str
    pod: Pod
    document: Document

    @property
    def request(self) -> Request:
        return Request(self.namespace, self.pod, is_template=True, is_bare_pod=self.kind == "Pod")

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def file(self) -> str | None:
        return None if self.document.source == _CLUSTER else self.document.source

    def line(self, slot: Slot | None) -> int | None:
        """Of an image, or else of the list of pull Secrets."""
        return self.document.line(
            *template_path(self.kind), *(slot.image_path if slot else ("spec", "imagePullSecrets"))
        )


def subjects_in_files(documents: Iterable[Document], default_namespace: str) -> Iterator[Subject]:
    for document in documents:
        if subject := _subject(document, default_namespace):
            yield subject


def subjects_in_cluster(api: "Api", namespace: str | None) -> Iterator[Subject]:
    """Of one namespace, or of all for None. A workload stands for its pods, and images are the originals."""
    from webhook.cluster.inventory import Inventory

    for item in Inventory(api).pods_and_workloads(namespace):
        document = Document(_CLUSTER, item)
        about = convert(
            Document(_CLUSTER, {"kind": item["kind"], "metadata": item["metadata"]}), Object
        ).metadata
        finished = item.get("status", {}).pop("phase", None) in ("Succeeded", "Failed")
        if about.owned_by_workload or finished or about.annotation(MIRROR_POD_ANNOTATION) is not None:
            continue
        item.pop("status", None)
        if item["kind"] == "Pod":
            _restore_originals(item, convert(document, Pod))
        if subject := _subject(document, about.namespace):
            yield subject


def _subject(document: Document, default_namespace: str) -> Subject | None:
    kind, version = document.data["kind"], str(document.data.get("apiVersion") or "")
    item: Pod | Workload
    if kind == "Pod" and "/" not in version:
        item = pod = convert(document, Pod)
    elif is_workload(version, kind) or (not version and is_workload("apps/v1", kind)):
        item = convert(document, Workload)
        if item.template is None:
            return None
        pod = item.template
    else:
        return None
    about = item.metadata
    return Subject(
        kind, about.namespace or default_namespace, about.name or about.generate_name, pod, document
    )


def _restore_originals(item: dict[str, Any], pod: Pod) -> None:
    originals = pod.original_images
    for slot in pod.slots():
        if slot.name in originals:
            *way, field = slot.image_path
            holder: Any = item
            for step in way:
                holder = holder[step]
            holder[field] = originals[slot.name]
    for key in (ORIGINALS_ANNOTATION, RESCUE_ANNOTATION):
        item["metadata"].get("annotations", {}).pop(key, None)
