"""An HTTP server on loopback that stands in for an API server having a bad day."""

import contextlib

import yaml
from aiohttp import web


def write_kubeconfig(path, server, user=None):
    config = {
        "current-context": "mock",
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
        "clusters": [{"name": "mock", "cluster": {"server": server}}],
        "users": [{"name": "mock", "user": user or {"token": "mock-token"}}],
    }
    path.write_text(yaml.safe_dump(config))
    return str(path)


@contextlib.asynccontextmanager
async def mock_api(directory, handler, user=None):
    """Yields the path of a kubeconfig for a server that gives every request to `handler`."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield write_kubeconfig(directory / "kubeconfig", f"http://127.0.0.1:{runner.addresses[0][1]}", user)
    finally:
        await runner.cleanup()
