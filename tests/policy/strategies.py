"""Images, rules and pods drawn from few enough parts that they often meet."""

from hypothesis import strategies as st

HOSTS = ["docker.io", "quay.io", "a.test", "b.test:5000", "m.test", "localhost:5000"]
SEGMENTS = st.sampled_from(["app", "team", "library", "hub", "a-b"])

paths = st.lists(SEGMENTS, min_size=1, max_size=3).map("/".join)
images = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "index.docker.io/", "A.test/", "[::1]:5000/", *(f"{host}/" for host in HOSTS)]),
    paths,
    st.sampled_from(["", ":1", ":latest"]),
    st.sampled_from(["", "", "@sha256:" + "0" * 64]),
)
prefixes = st.builds(
    lambda host, path: "/".join([host, *path]), st.sampled_from(HOSTS), st.lists(SEGMENTS, max_size=2)
)
targets = (
    st.just("upstream")
    | prefixes
    | st.builds("{}/{}".format, prefixes, st.sampled_from(["{registry}/{path}", "{name}", "x-{path}"]))
)
exact = st.builds("{}/{}:{}".format, st.sampled_from(HOSTS), paths, st.sampled_from(["1", "latest"]))
mirrors = st.fixed_dictionaries(
    {
        "from": st.sampled_from(["*", "*.test", "docker.io"]) | prefixes,
        "to": st.lists(targets, min_size=1, max_size=3),
    },
    optional={"pullPolicy": st.just("IfNotPresent")},
) | st.fixed_dictionaries({"from": exact, "to": st.lists(exact, min_size=1, max_size=2)})
configs = st.fixed_dictionaries(
    {
        "mirrors": st.lists(mirrors, min_size=1, max_size=4),
        "secrets": st.just([{"name": "granted", "namespaces": ["*"]}]),
    },
    optional={
        "registries": st.lists(
            st.fixed_dictionaries(
                {"match": prefixes, "auth": st.sampled_from(["secret", "anonymous", "node"])}
            ),
            max_size=2,
        ),
        "exempt": st.fixed_dictionaries({"images": st.lists(prefixes, max_size=1)}),
    },
)


def _containers(stem):
    container = st.fixed_dictionaries(
        {"image": images | st.sampled_from(["auto", "app:"])},
        optional={"imagePullPolicy": st.sampled_from(["Always", "Never"])},
    )
    named = st.lists(container, min_size=1, max_size=3)
    return named.map(lambda found: [{"name": f"{stem}{n}", **each} for n, each in enumerate(found)])


annotations = st.sampled_from(
    [
        None,
        {},
        {"a/b": "c"},
        {"pullguard.io/original-images": "not json"},
        {"pullguard.io/original-images": '{"c0":"app"}'},
    ]
)
pods = st.fixed_dictionaries(
    {
        "spec": st.fixed_dictionaries(
            {"containers": _containers("c")},
            optional={
                "initContainers": _containers("i"),
                "imagePullSecrets": st.sampled_from(
                    [None, [], [{}], [{"name": "own"}], [{"name": "absent"}]]
                ),
                "volumes": images.map(
                    lambda image: [{"name": "v"}, {"name": "c0", "image": {"reference": image}}]
                ),
            },
        )
    },
    optional={"metadata": st.fixed_dictionaries({}, optional={"annotations": annotations})},
)
