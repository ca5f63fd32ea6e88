"""The input of `check` and `init`: files, a cluster, or both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from webhook.admission.snapshot import Snapshot
from webhook.admission.subjects import Subject, subjects_in_cluster, subjects_in_files
from webhook.cli.printing import warn
from webhook.files.documents import Document
from webhook.files.manifests import read_manifests

if TYPE_CHECKING:
    from webhook.cluster.api import Api


@dataclass(frozen=True)
class Survey:
    documents: list[Document]
    subjects: list[Subject]
    snapshot: Snapshot


def survey(filenames: Sequence[str], api: "Api | None", namespace: str | None, home: str) -> Survey:
    """Without files, the subjects are the cluster's: those of `namespace`, or else of all namespaces."""
    documents = read_manifests(filenames)
    default_namespace = namespace or (api.namespace if api else "default")
    if api and not filenames:
        subjects = list(subjects_in_cluster(api, namespace))
    else:
        subjects = list(subjects_in_files(documents, default_namespace))
    snapshot = Snapshot(home)
    if api:
        some = [subject.namespace for subject in subjects] if filenames or namespace else None
        if forbidden := snapshot.add_cluster(api, some):
            warn(f"you may not list {', '.join(forbidden)}, so the cluster may decide otherwise")
    snapshot.add_files(documents, default_namespace)
    return Survey(documents, subjects, snapshot)
