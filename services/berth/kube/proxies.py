"""Which proxy leads to a server, by the rules of Go's net/http, which kubectl follows."""

import ipaddress
from collections.abc import Mapping

from yarl import URL

from berth.model.addresses import is_loopback
from berth.model.errors import InputError

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(server: URL, configured: str, environment: Mapping[str, str]) -> str | None:
    """`configured` is the kubeconfig's proxy-url, to which NO_PROXY does not apply."""
    proxy = configured or _from_environment(server, environment)
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        url = URL(proxy)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        # The address is not repeated, as it may hold a password.
        raise InputError("its proxy is not an http or https URL, and SOCKS is not supported")
    return proxy


def _from_environment(server: URL, environment: Mapping[str, str]) -> str:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    host, port = server.raw_host or "", str(server.port)
    exceptions = (entry.strip().lower() for entry in variable("no_proxy").split(","))
    if is_loopback(host) or any(_covers(entry, host, port) for entry in exceptions):
        return ""
    return variable(f"{server.scheme}_proxy")


def _covers(entry: str, host: str, port: str) -> bool:
    if entry == "*":
        return True
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    name, only_port = entry, ""
    if entry.count(":") == 1 or "]:" in entry:
        name, _, only_port = entry.rpartition(":")
        name = name.strip("[]")
    if not name or only_port not in ("", port):
        return False
    if address is not None:
        return address == _address(name)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _address(text: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
