"""What is known about public and cloud registries. Every entry of the user's outranks these."""

from webhook.model.config import Auth

_PUBLIC = (
    "docker.io",
    "registry-1.docker.io",
    "registry.hub.docker.com",
    "quay.io",
    "ghcr.io",
    "gcr.io",
    "*.gcr.io",
    "registry.k8s.io",
    "public.ecr.aws",
    "mcr.microsoft.com",
    "registry.gitlab.com",
    "registry.access.redhat.com",
    "registry.fedoraproject.org",
    "registry.opensuse.org",
    "registry.suse.com",
    "docker.elastic.co",
    "nvcr.io",
    "cgr.dev",
    "lscr.io",
    "codeberg.org",
    "reg.kyverno.io",
    "xpkg.upbound.io",
    "xpkg.crossplane.io",
    "cr.l5d.io",
    "cr.fluentbit.io",
    "registry.istio.io",
    "m.daocloud.io",
    "*.m.daocloud.io",
    "registry.aliyuncs.com",
    "registry.*.aliyuncs.com/google_containers",
    "mirror.ccs.tencentyun.com",
)
_CLOUD = (
    "*.dkr.ecr.*.amazonaws.com",
    "*.dkr.ecr-fips.*.amazonaws.com",
    "*.dkr.ecr.*.amazonaws.com.cn",
    "*.dkr-ecr.*.on.aws",
    "*-docker.pkg.dev",
    "*.azurecr.io",
    "*.azurecr.cn",
    "*.azurecr.us",
)

# All of them speak HTTPS.
BUILT_IN_AUTH: dict[str, Auth] = {**dict.fromkeys(_PUBLIC, "anonymous"), **dict.fromkeys(_CLOUD, "node")}
