"""Service accounts that may do only what `berth.kube.permissions` lists."""

from berth.kube.permissions import needed
from tests.support.waiting import wait_until

_RBAC = "rbac.authorization.k8s.io"


def least_privilege(api, service, config, directory):
    """Returns the account's kubeconfig."""
    name = f"test-{service}"
    api.ensure({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    needs = needed(service, config)
    for namespace in sorted({need.namespace for need in needs}):
        kind, metadata = ("Role" if namespace else "ClusterRole"), {"name": name}
        if namespace:
            api.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            metadata["namespace"] = namespace
        rules = [
            {"apiGroups": [need.group], "resources": [need.resource], "verbs": list(need.verbs)}
            for need in needs
            if need.namespace == namespace
        ]
        common = {"apiVersion": f"{_RBAC}/v1", "metadata": metadata}
        api.create(common | {"kind": kind, "rules": rules})
        subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
        reference = {"apiGroup": _RBAC, "kind": kind, "name": name}
        api.create(common | {"kind": f"{kind}Binding", "roleRef": reference, "subjects": [subject]})
    wait_until(lambda: all(_allowed(api, name, need) for need in needs), "the authorizer to see the roles")
    return str(api.service_account_kubeconfig("default", name, directory / f"{name}.kubeconfig"))


def _allowed(api, name, need):
    resource, _, subresource = need.resource.partition("/")
    attributes = {
        "group": need.group,
        "resource": resource,
        "subresource": subresource,
        "verb": need.verbs[0],
    }
    spec = {
        "user": f"system:serviceaccount:default:{name}",
        "resourceAttributes": attributes | {"namespace": need.namespace},
    }
    return api.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})[
        "status"
    ]["allowed"]
