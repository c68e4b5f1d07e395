"""Lists and errors from a server on loopback: an object's size or depth harms no other, and size is never retried."""

import json
import tracemalloc

import pytest
from aiohttp import web

from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.parsing import KEPT_LEVELS, ListParser, parse
from dispatch_operator.kube.refusals import create, reply_to
from dispatch_operator.kube.resources import JOBS

AWKWARD = [{"a": 'é🙂 "items":[ ]} \\'}, {"b": [{}, [], 1.5, None]}, {}]


def parsed(data, size):
    parser = ListParser()
    chunks = [*(data[start : start + size] for start in range(0, len(data), size)), b""]
    return [item for chunk in chunks for item in parser.feed(chunk)], parser.metadata()


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("layout", [{"sort_keys": True}, {"indent": 2}], ids=["metadata last", "metadata first"])
@pytest.mark.parametrize("items", [AWKWARD, [], None], ids=["some", "none", "null"])
def test_a_list_reads_the_same_wherever_it_is_cut(items, layout, size):
    data = json.dumps({"metadata": {"continue": "x"}, "items": items}, ensure_ascii=False, **layout).encode()

    assert parsed(data, size) == (items or [], {"continue": "x"})


def test_a_list_that_breaks_off_is_never_taken_for_a_whole_one():
    data = json.dumps({"metadata": {}, "items": AWKWARD}).encode()
    for end in range(len(data)):
        with pytest.raises(ValueError, match=r"Expecting|Unterminated|Invalid"):
            parsed(data[:end], 5)


@pytest.mark.parametrize(("opening", "closing"), [('{"]\\"":', "}"), ("[", "]")])
def test_an_object_of_any_depth_is_read_down_to_more_than_a_spec_may_have(opening, closing):
    deep = f'{{"spec":{opening * 20_000}"}}"{closing * 20_000},"status":1}}'

    (first, second), _ = parsed(f'{{"items":[{deep},{{"next":1}}],"metadata":{{}}}}'.encode(), 999)

    assert (first, first["status"], second) == (parse(deep.encode()), 1, {"next": 1})
    assert json.dumps(first["spec"]).count(closing) == KEPT_LEVELS - 1


@pytest.fixture
async def serve(tmp_path):
    """Gives a client of a server that answers every request with this handler."""
    runners = []

    async def start(handler):
        runners.append(runner := web.ServerRunner(web.Server(handler), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}}],
            "users": [{"name": "c", "user": {"token": "none"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config | {"current-context": "c"}))
        return Api(str(tmp_path / "config"))

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.mark.parametrize("gzip", [False, True])
async def test_listing_takes_the_memory_of_a_few_objects_however_many_there_are(serve, gzip):
    item = json.dumps({"env": "x" * 500_000}).encode()

    async def answer(request):
        response = web.StreamResponse()
        if gzip:
            response.enable_compression(web.ContentCoding.gzip)
        await response.prepare(request)
        await response.write(b'{"items":[' + item)
        for _ in range(99):
            await response.write(b"," + item)
        await response.write(b'],"metadata":{}}' if "continue" in request.query else b'],"metadata":{"continue":"2"}}')
        return response

    async with await serve(answer) as api:
        tracemalloc.start()
        sizes = [len(job["env"]) async for job in api.list(JOBS, None)]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    assert sizes == [500_000] * 200
    assert peak < 50 * len(item), "one page is 100 objects, and is held three times over if it is parsed whole"


@pytest.mark.parametrize(
    ("status", "words", "result"),
    [
        (413, "Request entity too large: limit is 3145728", "fatal"),
        (413, "HTTP 413 <html>", "fatal"),
        (500, "etcdserver: request is too large", "fatal"),
        (500, "rpc error: code = ResourceExhausted desc = trying to send message larger than max (3 vs. 2)", "fatal"),
        (500, "rpc error: code = ResourceExhausted desc = grpc: received message larger than max (3 vs. 2)", "fatal"),
        (500, "etcdserver: request timed out", "no-answer"),
        (500, 'failed calling webhook "w": etcdserver: request is too large', "no-answer"),
    ],
)
def test_a_request_that_is_too_large_is_a_fatal_refusal(status, words, result):
    reply = reply_to(ApiError(status, words))

    assert (reply.result, words in reply.detail) == (result, True)


@pytest.mark.parametrize(
    ("statuses", "result"),
    [([403, 403], "temporary"), ([403, 500], "temporary"), ([403, 200, 201], "created"), ([403, 200, 403], "fatal")],
    ids=["roles not read", "not ready", "ready just then", "no right"],
)
async def test_a_denied_create_is_fatal_only_on_a_server_that_is_ready(serve, statuses, result):
    left = list(statuses)

    async def answer(request):
        return web.json_response({"message": 'User "o" cannot create resource "pods"'}, status=left.pop(0))

    async with await serve(answer) as api:
        try:
            ended = await create(api, "/pods", {}) and "created"
        except ApiError as error:
            ended = reply_to(error).result

    assert (ended, left) == (result, [])
