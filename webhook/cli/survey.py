"""The input of `check` and `init`: files, a cluster, or both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from webhook.admission.snapshot import Snapshot
from webhook.admission.subjects import Subject, subjects_in_cluster, subjects_in_files
from webhook.cli import options
from webhook.cli.printing import warn
from webhook.files.documents import Document
from webhook.files.manifests import charts_in, read_manifests
from webhook.model.text import shell_word

if TYPE_CHECKING:
    from webhook.cluster.api import Api


@dataclass(frozen=True)
class Survey:
    documents: list[Document]
    subjects: list[Subject]
    snapshot: Snapshot


def survey(filenames: Sequence[str], api: "Api | None", namespace: str | None, home: str) -> Survey:
    """Without files, the subjects are the cluster's: those of `namespace`, or else of all namespaces."""
    documents = read_files(filenames)
    default_namespace = namespace or (api.namespace if api else "default")
    if api and not filenames:
        subjects = list(subjects_in_cluster(api, namespace))
    else:
        subjects = list(subjects_in_files(documents, default_namespace))
    snapshot = Snapshot(home)
    if api:
        some = [subject.namespace for subject in subjects] if filenames or namespace else None
        if forbidden := snapshot.add_cluster(api, some):
            hint = "; -n NAMESPACE needs rights only there" if some is None else ""
            warn(f"you may not list {', '.join(forbidden)}, so the cluster may decide otherwise{hint}")
    snapshot.add_files(documents, default_namespace)
    # The files may be what creates the namespace.
    if api and namespace not in snapshot.namespaces:
        options.require_namespace(api, namespace)
    if not subjects:
        place = "the input" if filenames else f"the namespace {namespace}" if namespace else "the cluster"
        warn(f"{place} holds no pod or workload")
    for subject in subjects:
        if not subject.pod.spec.containers:
            where = f"{subject.document.where()}: " if subject.file else ""
            warn(f"{where}{subject.title} has no containers")
    return Survey(documents, subjects, snapshot)


def read_files(filenames: Sequence[str]) -> list[Document]:
    for chart in charts_in(filenames):
        warn(f"{chart} is a Helm chart; pipe `helm template {shell_word(str(chart))}` to -f -")
    return read_manifests(filenames)
