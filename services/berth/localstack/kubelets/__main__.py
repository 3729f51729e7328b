"""Runs the simulated kubelets until they are killed."""

import asyncio
import contextlib
import resource
import ssl

import click

from berth.kube.client import connect
from berth.localstack.kubelets import READY_LINE
from berth.localstack.kubelets.groups import Groups
from berth.localstack.kubelets.nodes import Nodes
from berth.localstack.kubelets.pods import Pods
from berth.localstack.kubelets.usage import summary

_OPEN_FILES = 65536


async def serve(kubeconfig: str, tls: ssl.SSLContext, provision_seconds: float) -> None:
    async with connect(kubeconfig) as client, asyncio.TaskGroup() as tasks:
        pods, groups = Pods(client), Groups(client, provision_seconds)
        nodes = Nodes(client, tls, lambda node: summary(node, pods.running_on(node["metadata"]["name"])))
        nodes.listeners += [pods.node_changed, groups.node_changed]
        for controller in (nodes, pods, groups):
            tasks.create_task(controller.run())
            await controller.listed.wait()
        print(READY_LINE, flush=True)


@click.command()
@click.option("--kubeconfig", required=True)
@click.option("--cert-file", required=True)
@click.option("--key-file", required=True)
@click.option("--provision-seconds", type=float, required=True)
def main(kubeconfig: str, cert_file: str, key_file: str, provision_seconds: float) -> None:
    # Each node listens on a port of its own.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(cert_file, key_file)
    asyncio.run(serve(kubeconfig, tls, provision_seconds))


if __name__ == "__main__":
    main()
