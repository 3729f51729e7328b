"""Renders and installs the Helm chart."""

import json
import subprocess

import yaml

from berth.localstack.tools import conda_tool
from tests.support.places import REPOSITORY

CHART = REPOSITORY / "deploy" / "chart"
NAMESPACE = "berth-system"


def tool(program, *args, stdin=None, env=None):
    """The program's output. Fails with what it said if it does not succeed."""
    command = [conda_tool(program), *map(str, args)]
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


def helm(action, values, *args):
    return tool("helm", action, "berth", CHART, "-n", NAMESPACE, "-f", "-", *args, stdin=json.dumps(values))


def render(values):
    return [document for document in yaml.safe_load_all(helm("template", values)) if document]


def of_kind(documents, kind):
    """The objects of that kind, by the service that each is for."""
    return {
        each["metadata"]["name"].removeprefix("berth-"): each for each in documents if each["kind"] == kind
    }


def pod_specs(documents):
    return {name: each["spec"]["template"]["spec"] for name, each in of_kind(documents, "Deployment").items()}


def environment(spec):
    return {each["name"]: each["value"] for each in spec["containers"][0]["env"]}


def granted(documents, service):
    """Each (namespace, group, resource, verb) that the service's account is bound to."""
    grants = set()
    for binding in documents:
        if {"kind": "ServiceAccount", "name": f"berth-{service}", "namespace": NAMESPACE} in binding.get(
            "subjects", ()
        ):
            role = of_kind(documents, binding["roleRef"]["kind"])[
                binding["roleRef"]["name"].removeprefix("berth-")
            ]
            grants |= {
                (binding["metadata"].get("namespace", ""), group, resource, verb)
                for rule in role["rules"]
                for group in rule["apiGroups"]
                for resource in rule["resources"]
                for verb in rule["verbs"]
            }
    return grants
