"""Groups of each dialect, the marks of their pods, and CRDs that serve them."""

from berth.model import keys
from tests.support.waiting import wait_until

COSCHEDULING, VOLCANO, NATIVE = (
    "scheduling.x-k8s.io/v1alpha1",
    "scheduling.volcano.sh/v1beta1",
    "scheduling.k8s.io/v1alpha2",
)
DIALECTS = ("coscheduling", "volcano", "native", "workload", "berth")


def pod_group(version, name, kind="PodGroup", annotations=None, **spec):
    metadata = {"name": name, "namespace": "default", "annotations": annotations or {}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def declared(dialect, name, size, **spec):
    """The objects that a gang needs, which may be none."""
    gang = {"gang": {"minCount": size}}
    return {
        "coscheduling": [pod_group(COSCHEDULING, name, minMember=size, **spec)],
        "volcano": [pod_group(VOLCANO, name, minMember=size, **spec)],
        "native": [pod_group(NATIVE, name, **{"schedulingPolicy": gang} | spec)],
        "workload": [
            pod_group(
                "scheduling.k8s.io/v1alpha1", name, "Workload", podGroups=[{"name": "g", "policy": gang}]
            )
        ],
        "berth": [],
    }[dialect]


def joining(dialect, name, size=0, annotations=None, role=""):
    """Keywords for a pod of that gang."""
    marks = {
        "coscheduling": {"labels": {keys.COSCHEDULING_GROUP: name}},
        "volcano": {"annotations": {keys.VOLCANO_GROUP: name}},
        "native": {"schedulingGroup": {"podGroupName": name}},
        "workload": {"workloadRef": {"name": name, "podGroup": "g"}},
        "berth": {"annotations": {keys.GANG: name, keys.GANG_SIZE: str(size)}},
    }[dialect]
    more = (annotations or {}) | ({keys.VOLCANO_ROLE: role} if role else {})
    return marks | {"annotations": marks.get("annotations", {}) | more}


def path_of(version, name=""):
    return f"/apis/{version}/namespaces/default/podgroups/{name}".rstrip("/")


def install_crd(api, version, kind="PodGroup", plural="podgroups", scope="Namespaced"):
    """As upstream, only Volcano's has no status subresource."""
    group, _, name = version.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": name, "served": True, "storage": True, "schema": schema}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [served | ({} if version == VOLCANO else {"subresources": {"status": {}}})],
    }
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"}
    metadata = {"name": f"{plural}.{group}", "annotations": approval}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    api.create(crd | {"metadata": metadata, "spec": spec})
    wait_until(lambda: api._unless_missing("GET", f"/apis/{version}/{plural}"), f"{version} to be served")


def create_group(api, manifest):
    return api.request("POST", path_of(manifest["apiVersion"]), manifest)


def status_of(api, version, name):
    return api.request("GET", path_of(version, name)).get("status", {})
