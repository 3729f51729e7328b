"""Checks the API server, and what each service may do there."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from berth.cli.checks.finding import FAILED, OK, Finding
from berth.cli.checks.node_groups import check_node_groups
from berth.config.settings import Config
from berth.kube.availability import Availability, availabilities
from berth.kube.calls import Call, Resource, dig
from berth.kube.client import Client, connect
from berth.kube.permissions import Permission, needed
from berth.kube.watched import if_forbidden, is_required, watched_kinds
from berth.model.errors import UnavailableError

_REVIEWS = Resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews")


async def check_cluster(
    services: Sequence[str], kubeconfig: str | None, context: str | None, config: Config
) -> AsyncIterator[Finding]:
    async with connect(kubeconfig, context) as client:
        yield Finding("cluster", OK, f"Kubernetes {await client.check()} at {client.server}")
        for service in services:
            if service == "source":
                for finding in await _check_source(client, config):
                    yield finding
            elif needs := needed(service, config):
                yield await _check_permissions(client, service, needs)
        async for finding in check_node_groups(client, services, config):
            yield finding


async def _check_source(client: Client, config: Config) -> list[Finding]:
    """A kind that the cluster does not serve needs no permission."""
    found = await availabilities(client, watched_kinds(config))
    absent = {(kind.group, kind.plural): kind for kind in found if found[kind] == Availability()}
    needs = [need for need in needed("source", config) if (need.group, need.resource) not in absent]
    permissions = await _check_permissions(client, "source", needs)
    costs = [
        f"Without {kind.plural}, {if_forbidden(kind, config)}."
        for kind, answer in found.items()
        if answer.forbidden
    ]
    findings = [replace(permissions, fix=" ".join([permissions.fix, *costs]).strip())]
    if absent:
        names = ", ".join(kind.name for kind in absent.values())
        status = FAILED if any(is_required(kind, config) for kind in absent.values()) else OK
        findings.append(Finding("kinds", status, f"not served, and followed once they are: {names}"))
    return findings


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
