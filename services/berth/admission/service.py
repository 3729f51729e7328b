"""The webhook's TLS server. It needs neither Kafka nor the scheduler."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
import structlog
from aiohttp import web

from berth.admission.annotations import AnnotationCache
from berth.admission.request import Request, parse_review
from berth.admission.review import Surroundings, answer, judge, priority_class_of
from berth.hosting.certificate import ReloadingCertificate
from berth.hosting.context import Context
from berth.hosting.racing import first_of
from berth.hosting.serving import serving
from berth.kube.calls import NAMESPACES, Resource
from berth.kube.client import Client, connect
from berth.kube.decode.objects import parse_json
from berth.model.errors import InputError

# The API server takes objects of up to 3 MiB, and the review of an update holds two.
MAX_BODY_BYTES = 8 * 1024 * 1024
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass")
_BODY_SECONDS = 10
# A pod gets SIGTERM before its Service has forgotten it, and a refused call admits a pod unchecked.
_LINGER_SECONDS = 5
_DRAIN_SECONDS = 5

LookUp = Callable[[Request], Awaitable[Surroundings]]
log = structlog.get_logger()


async def serve(context: Context) -> None:
    listen = context.listen
    if not (listen.cert_file and listen.key_file):
        raise InputError(
            "the API server calls webhooks over TLS: pass --admission-cert-file and --admission-key-file"
        )
    certificate = ReloadingCertificate(Path(listen.cert_file), Path(listen.key_file))
    async with contextlib.AsyncExitStack() as stack:
        client = await _client(context, stack)
        caches = [AnnotationCache(client, kind) for kind in (NAMESPACES, PRIORITY_CLASSES)] if client else []

        async def look_up(request: Request) -> Surroundings:
            names = (request.namespace, priority_class_of(request))
            return Surroundings(*[await cache.of(name) for cache, name in zip(caches, names, strict=False)])

        application = _application(context, look_up)
        await stack.enter_async_context(
            serving("admission", application, listen, _DRAIN_SECONDS, certificate.context)
        )
        context.ready()
        await first_of(_linger(context), certificate.follow(), *(cache.follow() for cache in caches))


async def _linger(context: Context) -> None:
    await context.stop.wait()
    log.info("draining", seconds=_LINGER_SECONDS)
    await asyncio.sleep(_LINGER_SECONDS)


async def _client(context: Context, stack: contextlib.AsyncExitStack) -> Client | None:
    """None if no cluster was named and none is found. The namespace lists then decide alone."""
    try:
        return await stack.enter_async_context(connect(context.kubeconfig, context.kube_context))
    except InputError as error:
        if context.kubeconfig or context.kube_context:
            raise
        log.warning("namespace and PriorityClass annotations are not read", cause=str(error))
        return None


def _application(context: Context, look_up: LookUp) -> web.Application:
    reviews = context.metrics.counter("admission_reviews_total", "Reviews answered.", ("result",))

    async def mutate(http: web.Request) -> web.Response:
        try:
            review = parse_review(parse_json(await asyncio.wait_for(http.read(), _BODY_SECONDS)))
        except (InputError, TimeoutError) as error:
            reviews.labels("unreadable").inc()
            return web.Response(status=400, text=f"{str(error) or 'the body did not arrive in time'}\n")
        verdict = judge(review.request, context.config, await look_up(review.request))
        reviews.labels("denied" if verdict.denial else "patched" if verdict.patch else "unchanged").inc()
        if verdict.denial:
            log.info("denied", namespace=review.request.namespace, cause=verdict.denial)
        response = web.Response(
            body=msgspec.json.encode(answer(review, verdict)), content_type="application/json"
        )
        if context.stop.is_set():
            # The API server would otherwise keep this connection, and never move to another replica.
            response.force_close()
        return response

    async def healthy(http: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.add_routes([web.post("/mutate", mutate), web.get("/healthz", healthy)])
    return application
