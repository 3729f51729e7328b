"""Which key of which Secret each of Kafka's settings leads to."""

import click
import pytest
from click.testing import CliRunner

from berth.bus.kafka.login import Login
from berth.cli.options import log_options
from tests.support.chart import environment, pod_specs, render

STRIMZI = {"cert": "user.crt", "key": "user.key"}
OAUTH = {"mechanism": "OAUTHBEARER"}


def settings(spec):
    """Each variable's value, and for a file its volume and key."""
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    mounts = {mount["mountPath"]: mount for mount in spec["containers"][0]["volumeMounts"]}
    assert [mount for mount in mounts.values() if "subPath" in mount] == []
    found = {}
    for name, value in environment(spec).items():
        if name.startswith("BERTH_KAFKA_"):
            if name.endswith("_FILE"):
                directory, _, key = value.rpartition("/")
                volume = volumes[mounts[directory]["name"]]
                value = (volume.get("projected") or volume["secret"]["secretName"], key)
            found[name.removeprefix("BERTH_KAFKA_")] = value
    return found


@pytest.mark.parametrize(
    ("kafka", "expected"),
    [
        ({}, {}),
        (
            {"tls": {"clientSecret": "all"}},
            {"TLS": "true", "CERT_FILE": ("all", "tls.crt"), "KEY_FILE": ("all", "tls.key")},
        ),
        (
            {
                "tls": {"caSecret": "main-cluster-ca-cert", "clientSecretPerService": True},
                "secretKeys": STRIMZI,
            },
            {
                "TLS": "true",
                "CA_FILE": ("main-cluster-ca-cert", "ca.crt"),
                "CERT_FILE": ("berth-sink", "user.crt"),
                "KEY_FILE": ("berth-sink", "user.key"),
            },
        ),
        (
            {"sasl": {"mechanism": "PLAIN"}},
            {
                "SASL_MECHANISM": "PLAIN",
                "USERNAME": "berth-sink",
                "PASSWORD_FILE": ("berth-sink", "password"),
            },
        ),
        ({"sasl": OAUTH}, {"SASL_MECHANISM": "OAUTHBEARER", "TOKEN_FILE": ("berth-sink", "token")}),
        (
            {"sasl": OAUTH | {"tokenAudience": "kafka"}},
            {
                "SASL_MECHANISM": "OAUTHBEARER",
                "TOKEN_FILE": (
                    {"sources": [{"serviceAccountToken": {"audience": "kafka", "path": "token"}}]},
                    "token",
                ),
            },
        ),
        (
            {"sasl": OAUTH | {"tokenUrl": "https://login.invalid/token", "tokenScope": "a b"}},
            {
                "SASL_MECHANISM": "OAUTHBEARER",
                "TOKEN_URL": "https://login.invalid/token",
                "TOKEN_SCOPE": "a b",
                "USERNAME": "berth-sink",
                "PASSWORD_FILE": ("berth-sink", "password"),
            },
        ),
    ],
)
def test_the_values_lead_to_the_right_files(kafka, expected):
    specs = pod_specs(render({"kafka": kafka}))
    assert settings(specs["sink"]) == expected
    assert settings(specs["admission"]) == {}


@pytest.mark.parametrize(
    "source", [{}, {"tokenAudience": "kafka"}, {"tokenUrl": "https://login.invalid/token", "tokenScope": "a"}]
)
def test_the_oauth_values_make_a_login_that_berth_accepts(tmp_path, source):
    (secret := tmp_path / "secret").write_text("secret")
    rendered = environment(pod_specs(render({"kafka": {"sasl": OAUTH | source}}))["sink"])
    env = {
        name: str(secret) if name.endswith("_FILE") else value
        for name, value in rendered.items()
        if name.startswith("BERTH_KAFKA_")
    }

    @click.command()
    @log_options
    def command(where):
        assert env.keys() <= {option.envvar for option in command.params}
        assert where.security.sasl_mechanism == "OAUTHBEARER"
        Login(where.security)

    assert CliRunner().invoke(command, env=env, catch_exceptions=False).exit_code == 0


@pytest.mark.parametrize(
    ("kafka", "cause"),
    [
        (
            {"tls": {"caSecret": "user", "clientSecret": "user"}, "secretKeys": STRIMZI},
            "the clients' authority",
        ),
        ({"tls": {"clientSecret": "all", "clientSecretPerService": True}}, "not both"),
        ({"sasl": OAUTH | {"tokenUrl": "https://login.invalid", "tokenAudience": "a"}}, "not both"),
        ({"sasl": {"mechanism": "PLAIN", "tokenUrl": "https://login.invalid"}}, "need the mechanism"),
        ({"sasl": OAUTH | {"tokenScope": "a"}}, "needs tokenUrl"),
    ],
)
def test_values_that_cannot_work_are_refused(kafka, cause):
    with pytest.raises(AssertionError, match=cause):
        render({"kafka": kafka})
