"""Prints, for each name on standard input, the arguments that it takes and its public members with theirs."""

import importlib
import inspect
import json
import sys


def find(name):
    module, _, attribute = name.partition(":")
    if not hasattr(parent := importlib.import_module(module), attribute):
        importlib.import_module(f"{module}.{attribute}")
    return getattr(parent, attribute)


def parameters(thing):
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[each.name, each.kind.name, each.default is each.empty] for each in found]


def describe(names):
    described = {}
    for name in names:
        described[name] = parameters(thing := find(name))
        if inspect.isclass(thing):
            own = (base for base in thing.__mro__ if base.__module__.startswith("berth"))
            for member in {member for base in own for member in vars(base) if not member.startswith("_")}:
                described[f"{name}.{member}"] = parameters(getattr(thing, member))
    return described


if __name__ == "__main__":
    print(json.dumps(describe(sys.stdin.read().split())))
