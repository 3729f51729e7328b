"""Logins to a real broker that wants a client certificate too: PLAIN, OAUTHBEARER, and rotation."""

import asyncio
import base64
import dataclasses
import json
import shutil
import time
from contextlib import aclosing
from types import SimpleNamespace
from urllib.parse import unquote_plus

import pytest
from aiohttp import web
from click.testing import CliRunner

from berth.bus.connect import Location, Security, open_log
from berth.bus.cursor import Cursor
from berth.bus.kafka import endpoint
from berth.bus.kafka.login import Login
from berth.bus.log import LogUnavailableError
from berth.bus.topics import EVENTS
from berth.cli.main import berth
from berth.hosting.context import Listen
from berth.hosting.serving import serving
from berth.localstack import kafka as local
from berth.localstack.certificates import issue_certificate
from berth.model.errors import InputError, UnavailableError
from tests.support.toy_decider import pod_seen

MODULES = "org.apache.kafka.common.security"
OAUTH = {"sasl_mechanism": "OAUTHBEARER"}


def jwt(seconds=600, scope="kafka"):
    """Unsigned, which is what Kafka's built-in validator takes. It still checks the time and the scope."""
    claims = {"sub": "berth", "iat": time.time() - 3600, "exp": time.time() + seconds, "scope": scope}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims))
    return "".join(part.decode().rstrip("=") + "." for part in parts)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logins")
    client = issue_certificate(directory / "client")
    properties = {
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.secure.plain.sasl.jaas.config": (
            f'{MODULES}.plain.PlainLoginModule required user_berth="hunter2-old";'
        ),
        "listener.name.secure.oauthbearer.sasl.jaas.config": (
            f'{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker" '
            'unsecuredValidatorRequiredScope="kafka";'
        ),
        "listener.name.secure.oauthbearer.connections.max.reauth.ms": "600000",
        "listener.name.secure.ssl.client.auth": "required",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(client.ca_file),
        "super.users": "User:ANONYMOUS;User:berth",
    }
    with local.Kafka(directory, security=local.Security({}), properties=properties) as started:
        started.client, started.directory = client, directory
        yield started


@pytest.fixture
def at(broker, topic_prefix):
    def location(**given):
        files = {
            "ca_file": broker.ca_file,
            "cert_file": broker.client.cert_file,
            "key_file": broker.client.key_file,
        }
        security = Security(**{key: str(file) for key, file in files.items()})
        return Location(None, broker.secure_address, topic_prefix, dataclasses.replace(security, **given))

    return location


@pytest.fixture
async def issuer():
    """A token endpoint. It knows one client."""
    state = SimpleNamespace(secret="hunter2 +:%", forms=[], seconds=600)

    async def token(request):
        state.forms.append(dict(await request.post()))
        pair = base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        if [*map(unquote_plus, pair.split(":"))] != ["berth", state.secret]:
            return web.json_response({"error": "invalid_client", "error_description": "who?"}, status=401)
        token = jwt(state.seconds, state.forms[-1].get("scope", "none"))
        return web.json_response({"access_token": token, "expires_in": state.seconds, "token_type": "Bearer"})

    application = web.Application()
    application.add_routes([web.post("/token", token)])
    async with serving("the issuer", application, Listen(), 0) as url:
        state.login = {**OAUTH, "token_url": url + "token", "username": "berth", "token_scope": "kafka"}
        yield state


async def round_trip(log, cursor, uid):
    await log.append(EVENTS, [pod_seen(uid)])
    assert [entry.record.pod.uid for entry in await cursor.reader.read(90)] == [uid]


async def refusal(location):
    with pytest.raises(UnavailableError) as raised:
        async with open_log(location):
            pass
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


@pytest.mark.real
async def test_a_refused_login_keeps_the_reason(at, issuer, tmp_path):
    def with_token(token):
        (tmp_path / "token").write_text(token)
        return at(**OAUTH, token_file=str(tmp_path / "token"))

    plain = {"sasl_mechanism": "PLAIN", "username": "berth", "password": "hunter2-wrong"}
    assert "Invalid username or password" in await refusal(at(**plain))
    assert "does not offer SCRAM-SHA-512" in await refusal(at(username="berth", password="hunter2"))
    assert "certificate" in await refusal(at(**plain, cert_file=None, key_file=None))
    assert "invalid_token" in await refusal(with_token(jwt(-60)))
    assert "insufficient_scope" in await refusal(with_token(jwt(scope="other")))
    assert "gave no bearer token" in await refusal(with_token("hunter2\x01é"))
    assert "401 with invalid_client: who?" in await refusal(at(**issuer.login, password="hunter2-wrong"))
    elsewhere = issuer.login | {"token_url": issuer.login["token_url"] + "s"}
    assert "404 with no token" in await refusal(at(**elsewhere, password=issuer.secret))


@pytest.mark.real
async def test_a_token_file_is_read_again_when_the_broker_drops_an_expired_token(at, tmp_path, monkeypatch):
    file, location = tmp_path / "token", at(**OAUTH, token_file=str(tmp_path / "token"))
    file.write_text(jwt())
    async with open_log(location, writes=True):
        file.write_text(jwt(3) + "\n")
    async with open_log(location) as log:
        with monkeypatch.context() as patch, pytest.raises(LogUnavailableError, match="invalid_token"):
            patch.setattr(endpoint.Endpoint.attempt.__wrapped__, "__defaults__", (2,))
            async with asyncio.timeout(90):
                while True:
                    await asyncio.sleep(0.2)
                    await log.bounds(EVENTS)
        file.write_text(jwt())
        assert await log.bounds(EVENTS) == (0, 0)


@pytest.mark.real
async def test_tokens_from_an_endpoint_are_shared_and_renewed_with_a_rotated_secret(at, issuer, tmp_path):
    file = tmp_path / "secret"
    file.write_text(issuer.secret)
    issuer.seconds = 3
    location = at(**issuer.login, password_file=str(file))
    async with open_log(location, writes=True) as log, aclosing(Cursor(log, EVENTS, 0)) as cursor:
        await round_trip(log, cursor, "a")
        issuer.secret, issuer.seconds = "hunter2-new", 600
        file.write_text(issuer.secret)
        await asyncio.sleep(3)
        await round_trip(log, cursor, "b")
        asked = len(issuer.forms)
        await (await log.fence("scheduler")).close()
    assert 1 < asked == len(issuer.forms)
    assert issuer.forms[0] == {"grant_type": "client_credentials", "scope": "kafka"}


@pytest.mark.real
def test_the_command_line_takes_a_token(at, tmp_path):
    (tmp_path / "token").write_text(jwt())
    location = at()
    env = {
        f"BERTH_KAFKA_{key.upper()}": getattr(location.security, key)
        for key in ("ca_file", "cert_file", "key_file")
    }
    env |= {"BERTH_KAFKA_TOKEN_FILE": str(tmp_path / "token")}
    arguments = ["doctor", "scheduler", "--kafka", location.kafka, "--kafka-sasl-mechanism", "oauthbearer"]
    result = CliRunner().invoke(berth, arguments, env=env)
    assert result.exit_code == 0 and "answers for 1 broker" in result.stdout


@pytest.mark.real
@pytest.mark.long
async def test_an_open_log_follows_a_new_authority_client_certificate_and_password(broker, at, tmp_path):
    password = tmp_path / "password"
    password.write_text("hunter2-old\n")
    location = at(sasl_mechanism="PLAIN", username="berth", password_file=str(password))
    async with open_log(location, writes=True) as log, aclosing(Cursor(log, EVENTS, 0)) as cursor:
        await round_trip(log, cursor, "a")
        broker.kill()
        server = issue_certificate(broker.ca_file.parent)
        broker.ca_file.with_name("keystore.pem").write_text(
            server.key_file.read_text() + server.cert_file.read_text()
        )
        issue_certificate(broker.client.ca_file.parent)
        settings = broker.directory / "kafka.properties"
        settings.write_text(settings.read_text().replace("hunter2-old", "hunter2-new"))
        password.write_text("hunter2-new\n")
        await asyncio.to_thread(broker.start)
        await round_trip(log, cursor, "b")


def test_half_rotated_files_leave_the_old_ones_in_use(tmp_path):
    old, new = issue_certificate(tmp_path / "old"), issue_certificate(tmp_path / "new")
    login = Login(Security(cert_file=str(old.cert_file), key_file=str(old.key_file)))
    before = login._current_tls()
    shutil.copy(new.cert_file, old.cert_file)
    assert login._current_tls() is before
    shutil.copy(new.key_file, old.key_file)
    assert login._current_tls() is not before


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (OAUTH, "either --kafka-token-file or --kafka-token-url"),
        ({**OAUTH, "token_file": "t", "token_url": "http://127.0.0.1"}, "either --kafka-token-file or"),
        ({"token_file": "t"}, "needs --kafka-sasl-mechanism OAUTHBEARER"),
        ({**OAUTH, "token_file": "absent"}, "absent: No such file"),
        ({**OAUTH, "token_file": "t", "token_scope": "s"}, "goes with --kafka-token-url"),
        ({**OAUTH, "token_url": "http://127.0.0.1"}, "set --kafka-username"),
        ({**OAUTH, "token_url": "http://127.0.0.1", "username": "u"}, "needs a password"),
        (
            {**OAUTH, "token_url": "http://u:p@127.0.0.1", "username": "u", "password": "p"},
            "no user or password",
        ),
        ({**OAUTH, "token_url": "http://127.0.0.1:x", "username": "u", "password": "p"}, "http or https URL"),
        ({"username": "u", "password_file": "absent"}, "absent: No such file"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(given, message):
    with pytest.raises(InputError, match=message):
        Login(Security(**given))
