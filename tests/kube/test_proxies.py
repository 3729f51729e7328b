"""HTTPS_PROXY and NO_PROXY, as Go reads them. Nothing is sent."""

import pytest
from yarl import URL

from berth.kube.proxies import proxy_for
from berth.model.errors import InputError

PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1", "example.com, 10.96.0.0/12", True),
        ("10.96.0.1", "10.96.3.4/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("10.96.0.1", "10.96.0.0/99,,:443,/", False),
        ("10.96.0.1", "fd00::/8", False),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1:6443", "10.96.0.1:443", False),
        ("10.96.0.1", ".0.1", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "FD00:0::1", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("[fd00::1]", "[fd00::1]:6443", False),
        ("[::ffff:10.96.0.1]", "10.0.0.0/8", True),
        ("api.example.com", "10.0.0.0/8", False),
        ("API.example.com", "Example.COM", True),
        ("example.com", "example.com", True),
        ("example.com", ".example.com", False),
        ("example.com", "*.example.com", False),
        ("api.example.com", "*.example.com", True),
        ("notexample.com", "example.com", False),
        ("api.example.com:6443", "example.com:6443", True),
        ("api.example.com", "example.com:6443", False),
        ("api.example.com", "other,*", True),
        ("localhost", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy(server, no_proxy, direct):
    environment = {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}
    assert proxy_for(URL(f"https://{server}"), "", environment) == (None if direct else PROXY)


@pytest.mark.parametrize(
    ("configured", "environment", "expected"),
    [
        ("", {"HTTPS_PROXY": PROXY, "https_proxy": "http://other.invalid"}, PROXY),
        ("", {"HTTPS_PROXY": "", "https_proxy": PROXY}, PROXY),
        ("", {"HTTPS_PROXY": "proxy.invalid:3128"}, PROXY),
        ("", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("", {"HTTPS_PROXY": PROXY, "no_proxy": "invalid"}, None),
        (PROXY, {"HTTPS_PROXY": "http://other.invalid", "NO_PROXY": "*"}, PROXY),
    ],
)
def test_which_setting_wins(configured, environment, expected):
    assert proxy_for(URL("https://cluster.invalid"), configured, environment) == expected


@pytest.mark.parametrize("proxy", ["socks5://ann:hunter2@proxy.invalid", "http://ann:hunter2@proxy:port"])
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(proxy):
    with pytest.raises(InputError, match="not an http or https URL") as raised:
        proxy_for(URL("https://cluster.invalid"), proxy, {})
    assert "hunter2" not in str(raised.value)
