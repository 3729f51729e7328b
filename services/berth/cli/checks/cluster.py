"""Checks the API server, and what each service may do there."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from berth.cli.checks.finding import FAILED, OK, Finding
from berth.cli.checks.node_groups import check_node_groups
from berth.config.settings import Config
from berth.kube.calls import Call, Resource, dig
from berth.kube.client import Client, connect
from berth.kube.permissions import Permission, needed
from berth.model.errors import UnavailableError

_REVIEWS = Resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews")


async def check_cluster(
    services: Sequence[str], kubeconfig: str | None, context: str | None, config: Config
) -> AsyncIterator[Finding]:
    async with connect(kubeconfig, context) as client:
        yield Finding("cluster", OK, f"Kubernetes {await client.check()} at {client.server}")
        for service in services:
            if needs := needed(service, config):
                yield await _check_permissions(client, service, needs)
        async for finding in check_node_groups(client, services, config):
            yield finding


async def _check_permissions(client: Client, service: str, needs: Sequence[Permission]) -> Finding:
    asked = [(need, verb) for need in needs for verb in need.verbs]
    answers = await asyncio.gather(*(_allowed(client, need, verb) for need, verb in asked))
    lacking = [
        _describe(need, verb) for (need, verb), allowed in zip(asked, answers, strict=True) if not allowed
    ]
    if not lacking:
        return Finding(f"{service} permissions", OK, f"all {len(asked)} are granted")
    fix = "Add these to a role that is bound to this account."
    return Finding(f"{service} permissions", FAILED, f"may not {', '.join(lacking)}", fix)


async def _allowed(client: Client, need: Permission, verb: str) -> bool:
    resource, _, subresource = need.resource.partition("/")
    attributes = {"group": need.group, "resource": resource, "subresource": subresource}
    spec = {"resourceAttributes": attributes | {"verb": verb, "namespace": need.namespace}}
    reply = await client.send(Call("create", _REVIEWS, body={"spec": spec}))
    if not reply.ok:
        raise UnavailableError(f"the API server does not say what this account may do: {reply.message}")
    return bool(dig(reply.fields, "status", "allowed"))


def _describe(need: Permission, verb: str) -> str:
    group = f" ({need.group})" if need.group else ""
    return f"{verb} {need.resource}{group}" + (f" in {need.namespace}" if need.namespace else "")
