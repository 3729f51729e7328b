"""The console's routes. All of them only read."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files

import msgspec
from aiohttp import web

from berth.console import pages, parameters
from berth.console.access import add_headers, guard, refusal
from berth.console.lookout import Lookout
from berth.explain.activity import recent_acts
from berth.explain.overview import node_detail, overview, search
from berth.explain.queues import queue_uses
from berth.hindsight.inquiry import UnknownPodError
from berth.model.errors import BerthError, InputError

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}

Question = Callable[[Lookout, web.Request], Awaitable[object]]


def application(lookout: Lookout, token: str | None) -> web.Application:
    app = web.Application(middlewares=[guard(token)])
    app.on_response_prepare.append(add_headers)
    for file in (files("berth.console") / "static").iterdir():
        path = "/" if file.name == "index.html" else f"/{file.name}"
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            app.router.add_get(path, partial(_asset, file.read_bytes(), content_type))
    questions: dict[str, Question] = {
        "status": _status,
        "overview": _overview,
        "queues": _queues,
        "queue": pages.queue,
        "jobs": pages.jobs,
        "job": pages.job,
        "waiting": pages.waiting,
        "timeline": pages.timeline,
        "pods": _pods,
        "pod": _pod,
        "node": _node,
    }
    for name, question in questions.items():
        app.router.add_get(f"/api/{name}", partial(_answer, lookout, question))
    return app


async def _asset(body: bytes, content_type: str, _: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8")


async def _answer(lookout: Lookout, question: Question, request: web.Request) -> web.Response:
    try:
        answer = await question(lookout, request)
    except UnknownPodError as error:
        return refusal(404, str(error))
    except BerthError as error:
        return refusal(400 if isinstance(error, InputError) else 503, str(error))
    if answer is None:
        return refusal(404, "nothing has that name at that time")
    return web.json_response(msgspec.to_builtins(answer))


async def _status(lookout: Lookout, _: web.Request) -> dict[str, object]:
    return {
        "startMs": lookout.start_ms,
        "end": (lookout.end_ms - lookout.start_ms) / 1000,
        "trouble": lookout.trouble,
        "readBack": lookout.read_back,
        "scheduler": dict(zip(("state", "trouble"), lookout.pulse.reading(), strict=True)),
    }


async def _overview(lookout: Lookout, request: web.Request) -> object:
    async with lookout.view(parameters.at_ms(lookout, request)) as (witness, at_ms):
        return {
            **await _status(lookout, request),
            "at": (at_ms - lookout.start_ms) / 1000,
            **msgspec.to_builtins(overview(witness, at_ms, request.query.get("rack"))),
            "activity": recent_acts(lookout.live.witness, lookout.start_ms, at_ms),
        }


async def _queues(lookout: Lookout, request: web.Request) -> object:
    async with lookout.view(parameters.at_ms(lookout, request)) as view:
        return {"queues": queue_uses(view.witness)}


async def _pods(lookout: Lookout, request: web.Request) -> object:
    known = (await lookout.past()).stories.values()
    return {"pods": search((story.pod for story in known), parameters.name(request))}


async def _pod(lookout: Lookout, request: web.Request) -> object:
    return await lookout.why(
        parameters.name(request), parameters.at_ms(lookout, request), quick="quick" in request.query
    )


async def _node(lookout: Lookout, request: web.Request) -> object:
    async with lookout.view(parameters.at_ms(lookout, request)) as view:
        return node_detail(view.witness.world, parameters.name(request))
