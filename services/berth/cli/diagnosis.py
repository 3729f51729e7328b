"""The checks behind `berth doctor`. None of them writes to the log or the cluster."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import click

from berth.bus.connect import Location, open_log
from berth.bus.kafka.admin import Topics
from berth.bus.kafka.broker import Broker
from berth.bus.kafka.endpoint import DeniedError, Endpoint
from berth.bus.log import Log, missing
from berth.bus.topics import SINK, TOPICS, commands_topic
from berth.cli.options import LogChoice
from berth.config.loading import load_config
from berth.config.settings import Config
from berth.config.validation import config_warnings
from berth.kube import cluster_api, local_groups
from berth.kube.calls import NAMESPACES, Call, Resource, dig
from berth.kube.client import Client, connect
from berth.kube.permissions import Permission, needed
from berth.model.base import Frozen
from berth.model.errors import BerthError, UnavailableError
from berth.model.rounds import DECIDERS

OK, WARNING, FAILED = "ok", "warning", "failed"
_REVIEWS = Resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews")
# A healthy sink saves its offsets every second, so it trails by a few seconds' commands at most.
_SINK_LAG_SECONDS = 30


class Finding(Frozen, frozen=True):
    check: str
    status: str
    detail: str
    fix: str = ""


async def diagnose(
    services: Sequence[str],
    where: LogChoice,
    kubeconfig: str | None,
    context: str | None,
    config_path: str | None,
) -> list[Finding]:
    config, findings = _check_config(config_path)
    if set(services) != {"admission"}:
        findings += await _gather("log", _check_log(where, config, SINK in services))
    if any(needed(service, config) for service in services):
        findings += await _gather("cluster", _check_cluster(services, kubeconfig, context, config))
    return findings


async def _gather(check: str, checks: AsyncIterator[Finding]) -> list[Finding]:
    """A failure ends its own series of checks, and no other."""
    findings = []
    try:
        async for finding in checks:
            findings.append(finding)
    except (BerthError, click.UsageError) as error:
        findings.append(Finding(check, FAILED, str(error)))
    return findings


def _check_config(path: str | None) -> tuple[Config, list[Finding]]:
    try:
        config = load_config(path)
    except BerthError as error:
        return Config(), [
            Finding("configuration", FAILED, str(error), "The other checks assume the defaults.")
        ]
    detail = f"{path or 'the defaults'}; schedules pods that name {', '.join(config.scheduler_names)}"
    warnings = [Finding("configuration", WARNING, warning) for warning in config_warnings(config)]
    return config, [Finding("configuration", OK, detail), *warnings]


async def _check_log(where: LogChoice, config: Config, of_sink: bool) -> AsyncIterator[Finding]:
    location = where.locate(config)
    if location.directory is None:
        async for finding in _check_kafka(location):
            yield finding
    else:
        yield _check_directory(location.directory)
        if not (location.directory.is_dir() and any(location.directory.iterdir())):
            return
    if of_sink:
        async with open_log(location) as log:
            yield await _check_sink_offsets(log, config)


def _check_directory(directory: Path) -> Finding:
    nearest = next(path for path in (directory, *directory.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return Finding("log", FAILED, f"{nearest} is not a writable directory", "Choose another --log.")
    return Finding(
        "log", OK, f"{directory} is writable" if nearest == directory else f"{directory} will be created"
    )


async def _check_kafka(location: Location) -> AsyncIterator[Finding]:
    endpoint = Endpoint(location)
    broker = Broker(endpoint)
    try:
        await broker.connect()
        yield Finding("broker", OK, f"{location.kafka} answers for {broker.size} broker(s)")
        absent = await broker.absent(TOPICS)
        present = [topic for topic in TOPICS if topic not in absent]
        faults = [
            fault for topic in present if (fault := await _topic_fault(Topics(endpoint, broker), topic))
        ]
        for fault in faults:
            yield fault
        if not faults:
            sound = f"{len(present)} under the prefix {location.prefix} keep their records and their order"
            unused = f"none under the prefix {location.prefix} yet; `berth run` creates them"
            yield Finding("topics", OK, sound if present else unused)
    finally:
        await broker.close()


async def _topic_fault(topics: Topics, topic: str) -> Finding | None:
    try:
        await topics.require([topic])
    except DeniedError as error:
        return Finding("topics", WARNING, str(error), "This matters only to a service that uses the topic.")
    except BerthError as error:
        return Finding("topics", FAILED, str(error))
    return None


async def _check_sink_offsets(log: Log, config: Config) -> Finding:
    saved, lag = await log.load_offsets(SINK), 0
    for topic in map(commands_topic, DECIDERS):
        bounds = await log.bounds(topic)
        offset = saved.get(topic, bounds.start)
        if not bounds.start <= offset <= bounds.end:
            return Finding("sink", FAILED, str(missing(topic, offset, bounds)))
        lag += bounds.end - offset
    detail = f"its oldest unfinished command is {lag} records back"
    if lag > _SINK_LAG_SECONDS * config.sink.qps:
        return Finding(
            "sink", WARNING, detail, "Check that a sink is running, and read its log for failed calls."
        )
    return Finding("sink", OK, detail)


async def _check_cluster(
    services: Sequence[str], kubeconfig: str | None, context: str | None, config: Config
) -> AsyncIterator[Finding]:
    async with connect(kubeconfig, context) as client:
        yield Finding("cluster", OK, f"Kubernetes {await client.check()} at {client.server}")
        for service in services:
            if needs := needed(service, config):
                yield await _check_permissions(client, service, needs)
        namespace = local_groups.NAMESPACE
        if config.node_groups and (await client.send(Call("get", NAMESPACES, name=namespace))).absent:
            fix = f"kubectl create namespace {namespace}"
            yield Finding("node groups", FAILED, f"nodeGroups needs the namespace {namespace}", fix)
        if config.autoscaler.cluster_api and not (await client.send(cluster_api.DISCOVERY)).ok:
            fix = "Install Cluster API, or turn autoscaler.clusterApi off."
            yield Finding("node groups", FAILED, f"the cluster does not serve {cluster_api.GROUP}", fix)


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
