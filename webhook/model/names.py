"""Labels, annotations and object names that users and their clusters depend on."""

DEFAULT_NAMESPACE = "pullguard"
CONFIG_MAP = "pullguard"
CONFIG_KEY = "config.yaml"

MODE_LABEL = "pullguard.io/mode"
ORIGINALS_ANNOTATION = "pullguard.io/original-images"
RESCUE_ANNOTATION = "pullguard.io/rescue"

# The marks on a copy of a granted Secret.
COPY_LABEL = "pullguard.io/copy"
SOURCE_ANNOTATION = "pullguard.io/source"

MIRROR_POD_ANNOTATION = "kubernetes.io/config.mirror"
MOUNTABLE_SECRETS_ANNOTATION = "kubernetes.io/enforce-mountable-secrets"
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
