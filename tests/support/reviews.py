"""AdmissionReviews as the API server sends them."""


def review(manifest, namespace="team", user="ann", groups=("dev",), old=None):
    request = {
        "uid": "review-1",
        "kind": {
            "group": manifest["apiVersion"].rpartition("/")[0],
            "version": "v1",
            "kind": manifest["kind"],
        },
        "operation": "UPDATE" if old else "CREATE",
        "namespace": namespace,
        "userInfo": {"username": user, "groups": list(groups)},
        "object": manifest,
        "oldObject": old,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
