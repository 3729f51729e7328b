"""The API client's credentials, connections and failures, over real HTTP."""

import asyncio

import pytest
from aiohttp import web

from berth.kube import client as client_module
from berth.kube.calls import NO_REPLY, NOT_SENT, PODS, Call
from berth.kube.client import connect
from berth.localstack.ports import free_port
from berth.model.errors import InputError, UnavailableError
from berth.sink.service import throttle
from tests.support.mock_api import mock_api, write_kubeconfig


@pytest.mark.parametrize("qps", [0.5, 7, 200, 5000])
def test_the_throttles_window_gives_the_configured_rate(qps):
    throttler = throttle(qps)
    assert throttler.rate_limit / throttler.period == pytest.approx(qps)


async def test_a_rotated_token_file_is_read_again_after_a_401(tmp_path, monkeypatch):
    monkeypatch.setattr(client_module, "_MIN_REFRESH_SECONDS", 0.05)
    token = tmp_path / "token"
    token.write_text("old\n")

    async def handler(request):
        token.write_text("new\n")
        return web.json_response({}, status=201 if request.headers["Authorization"] == "Bearer new" else 401)

    async with (
        mock_api(tmp_path, handler, {"tokenFile": str(token)}) as kubeconfig,
        connect(kubeconfig) as client,
    ):
        with pytest.raises(UnavailableError, match="rejects the credentials"):
            await client.check()
        async with asyncio.timeout(30):
            while not (await client.get("/version")).ok:
                await asyncio.sleep(0.05)


async def test_a_proxy_from_the_environment_is_used(tmp_path, monkeypatch):
    async def proxy(request):
        return web.json_response({"gitVersion": f"through the proxy to {request.host}"})

    async with mock_api(tmp_path, proxy) as kubeconfig, connect(kubeconfig) as direct:
        monkeypatch.setenv("http_proxy", direct.server)
        monkeypatch.setenv("no_proxy", "")
        async with connect(write_kubeconfig(tmp_path / "far", "http://cluster.invalid")) as client:
            assert await client.check() == "through the proxy to cluster.invalid"
            assert b"through the proxy" in (await client.send(Call("create", PODS, "default", body={}))).body


async def test_a_refused_connection_is_known_not_to_have_been_sent(tmp_path):
    async with connect(write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{free_port()}")) as client:
        assert (await client.send(Call("delete", PODS, "default", "a"))).status == NOT_SENT
        with pytest.raises(UnavailableError, match="cannot reach the API server at"):
            await client.check()


@pytest.mark.parametrize(
    ("text", "context", "cause"),
    [
        (None, None, "no kubeconfig at"),
        ("", None, "not laid out as a kubeconfig"),
        ("users: [{token: hunter2\n]: x", None, "not valid YAML"),
        ("contexts: [{name: a, context: {cluster: c}}]", "b", "name b"),
        ("contexts: [{name: a, context: {user: u}}]\nusers: [{name: u, token: hunter2}]", "a", "key user"),
    ],
)
async def test_a_bad_kubeconfig_gets_one_message_without_its_secrets(tmp_path, text, context, cause):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=cause) as raised:
        async with connect(str(tmp_path / "config"), context):
            pass
    assert "hunter2" not in str(raised.value)


def test_a_name_cannot_reach_another_path():
    assert Call("get", PODS, "a/b", "../secrets?x").path == "/api/v1/namespaces/a%2Fb/pods/..%2Fsecrets%3Fx"


OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.mark.parametrize(
    ("chunks", "status", "body", "connections"),
    [
        ([OK[:9], OK[9:-1], OK[-1:]], 200, b"ok", 1),
        (
            [b"HTTP/1.1 201 X\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", b"1\r\nb\r\n0\r\n\r\n"],
            201,
            b"ab",
            1,
        ),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", OK], 200, b"ok", 1),
        ([b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\na"], 200, b"a", 2),
        ([b"HTTP/1.0 502 Bad Gateway\r\n\r\ndown", None], 502, b"down", 2),
        ([OK + OK.replace(b"ok", b"no")], 200, b"ok", 2),
        ([OK[:-1], None], NO_REPLY, b"the connection was cut", 2),
        ([b"not HTTP at all"], NO_REPLY, b"the connection was cut", 2),
        ([], NO_REPLY, b"timed out", 2),
    ],
)
async def test_a_connection_is_used_again_only_after_one_whole_reply(
    tmp_path, monkeypatch, chunks, status, body, connections
):
    monkeypatch.setattr(client_module, "REQUEST_SECONDS", 30 if chunks else 0.2)
    replies, writers = [chunks, [OK]], []

    async def serve(reader, writer):
        writers.append(writer)
        while await reader.read(2**16):
            for chunk in replies.pop(0) if len(replies) > 1 else replies[0]:
                writer.close() if chunk is None else writer.write(chunk)
                await asyncio.sleep(0.01)

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    kubeconfig = write_kubeconfig(
        tmp_path / "config", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    )
    async with connect(kubeconfig) as client:
        first = await client.send(Call("get", PODS, "default", "a"))
        monkeypatch.undo()
        second = await client.send(Call("get", PODS, "default", "b"))
    server.close()
    assert (first.status, first.body, second.body, len(writers)) == (status, body, b"ok", connections)


async def test_a_server_whose_certificate_is_not_trusted_gets_no_request(control_plane, tmp_path):
    async with connect(write_kubeconfig(tmp_path / "config", control_plane.url)) as client:
        for reply in (await client.send(Call("get", PODS, "default", "a")), await client.get("/version")):
            assert reply.status == NOT_SENT and "certificate verify failed" in reply.message


ID_TOKEN = "e30.e30.signature"


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"username": "ann", "password": "secret"}, "Basic YW5uOnNlY3JldA=="),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": ID_TOKEN}}}, f"Bearer {ID_TOKEN}"),
        ({"as": "ann"}, "none"),
    ],
)
async def test_older_ways_to_log_in(tmp_path, user, header):
    async def handler(request):
        return web.json_response({"gitVersion": request.headers.get("Authorization", "none")})

    async with mock_api(tmp_path, handler, user) as kubeconfig, connect(kubeconfig) as client:
        assert await client.check() == header


async def test_each_call_on_a_connection_has_its_own_deadline(tmp_path, monkeypatch):
    delays = [0, 1.5, 60]

    async def serve(reader, writer):
        while await reader.read(2**16):
            await asyncio.sleep(delays.pop(0))
            writer.write(OK)

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    address, replies = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", []
    async with connect(write_kubeconfig(tmp_path / "config", address)) as client:
        for seconds in (1, 600, 0.1):
            monkeypatch.setattr(client_module, "REQUEST_SECONDS", seconds)
            replies.append(await client.send(Call("get", PODS, "default", "a")))
    server.close()
    assert [reply.body for reply in replies] == [b"ok", b"ok", b"timed out"]
