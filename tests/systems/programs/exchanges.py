"""Servers, or their clients: `exchanges.py serve|ask NAME...`, both in one folder.

Each name has a function `serves_NAME` and one `asks_NAME`. The client's request stays in the hands
of a thread or task that is in `holds_NAME`.
"""

import asyncio
import http.client
import http.server
import importlib
import inspect
import os
import socket
import socketserver
import ssl
import sys
import threading
import time
import types
import urllib.request
import wsgiref.simple_server
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import connection, managers
from pathlib import Path

KEY = b"key"
os.environ["no_proxy"] = "*"


def named(function, name):
    code = function.__code__
    names = {field: name for field in ("co_name", "co_qualname") if hasattr(code, field)}
    return types.FunctionType(code.replace(**names), globals())


def _hold():
    time.sleep(3600)


async def _hold_task():
    await asyncio.sleep(3600)


def hold(name):
    named(_hold, f"holds_{name}")()


async def hold_task(name):
    await named(_hold_task, f"holds_{name}")()


def publish(name, address):
    Path(f"../{name}.new").write_text(str(address))
    os.rename(f"../{name}.new", f"../{name}.address")


def address_of(name):
    while not Path(f"../{name}.address").exists():
        time.sleep(0.05)
    return Path(f"../{name}.address").read_text()


def url_of(name, path=None):
    return f"http://127.0.0.1:{address_of(name)}/{path or name}"


def in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name = self.path[1:]
        if name in ("quick", "streamed"):
            self.send_response(200)
            self.send_header("Content-Length", str(len(name) - len("quick")))
            self.end_headers()
        if name == "single":
            publish("taken", "")
        if name != "quick":
            hold(name)

    def log_message(self, *_):
        pass


def serve_http(name, server):
    publish(name, server.server_address[1])
    server.serve_forever()


def serves_threaded():
    serve_http("threaded", http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def asks_threaded():
    kept_alive = http.client.HTTPConnection("127.0.0.1", int(address_of("threaded")))
    kept_alive.request("GET", "/quick")
    kept_alive.getresponse().read()
    urllib.request.urlopen(url_of("threaded"))


def asks_timed():
    urllib.request.urlopen(url_of("threaded", "timed"), timeout=3600)


def asks_streamed():
    urllib.request.urlopen(url_of("threaded", "streamed")).read()


def serves_mapped():
    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6

    serve_http("mapped", Server(("::ffff:127.0.0.1", 0), Handler))


def asks_mapped():
    urllib.request.urlopen(url_of("mapped"))


def serves_tls():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = tls(ssl.PROTOCOL_TLS_SERVER).wrap_socket(server.socket, server_side=True)
    serve_http("tls", server)


def tls(side=ssl.PROTOCOL_TLS_CLIENT):
    """Needs no certificate."""
    context = ssl.SSLContext(side)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("aNULL:@SECLEVEL=0")
    return context


def asks_tls():
    urllib.request.urlopen(url_of("tls").replace("http", "https"), context=tls())


def serves_single():
    serve_http("single", http.server.HTTPServer(("127.0.0.1", 0), Handler))


def asks_single():
    urllib.request.urlopen(url_of("single"))


def asks_queued():
    address_of("taken")
    urllib.request.urlopen(url_of("single", "queued"))


def serves_wsgi():
    serve_http("wsgi", wsgiref.simple_server.make_server("127.0.0.1", 0, lambda *_: hold("wsgi")))


def asks_wsgi():
    urllib.request.urlopen(url_of("wsgi"))


class Keeper:
    def keep(self):
        hold("manager")


class Manager(managers.BaseManager):
    pass


Manager.register("Keeper", Keeper)


def serves_manager():
    server = Manager(authkey=KEY).get_server()
    publish("manager", server.address)
    server.serve_forever()


def asks_manager():
    manager = Manager(address_of("manager"), KEY)
    manager.connect()
    manager.Keeper().keep()


def serves_listener():
    listener = connection.Listener()
    publish("listener", listener.address)
    while True:
        client = listener.accept()
        client.recv()
        publish("received", "")
        hold("listener")


def asks_listener():
    server = connection.Client(address_of("listener"))
    server.send(1)
    server.recv()


def asks_unaccepted():
    address_of("received")
    server = connection.Client(address_of("listener"))
    server.send(1)
    server.poll(None)


async def serves_streams():
    async def handle(reader, writer):
        while await reader.readline() == b"quick\n":
            writer.write(b"done\n")
        await hold_task("streams")

    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    publish("streams", server.sockets[0].getsockname()[1])
    await server.serve_forever()


async def asks_streams():
    kept_alive = await asyncio.open_connection("127.0.0.1", address_of("streams"))
    kept_alive[1].write(b"quick\n")
    await kept_alive[0].readline()
    reader, writer = await asyncio.open_connection("127.0.0.1", address_of("streams"))
    writer.write(b"slow\n")
    await reader.readline()


def has_ipv6():
    table = Path("/proc/net/if_inet6")
    return table.exists() and " lo" in table.read_text()


def add_method(name, server, address, answer):
    import grpc

    methods = {"Answer": grpc.unary_unary_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Judge", methods)])
    publish(name, address.replace(":0", f":{server.add_insecure_port(address)}"))


def serve_grpc(name, address):
    import grpc

    def answer(request, context):
        hold(request.decode())

    server = grpc.server(ThreadPoolExecutor(8))
    add_method(name, server, address, answer)
    server.start()
    server.wait_for_termination()


def grpc_method(module, server):
    channel = module.insecure_channel(address_of(server))
    return channel, channel.unary_unary("/Judge/Answer")


def serves_grpc():
    serve_grpc("grpc", "127.0.0.1:0")


def asks_grpc():
    import grpc

    _channel, method = grpc_method(grpc, "grpc")
    method(b"grpc")


def serves_grpc_future():
    serve_grpc("grpc_future", "127.0.0.1:0")


def asks_grpc_future():
    import grpc

    _channel, method = grpc_method(grpc, "grpc_future")
    method.future(b"grpc_future").result()


async def serves_grpc_task():
    import grpc

    async def answer(request, context):
        await hold_task("grpc_task")

    server = grpc.aio.server()
    add_method("grpc_task", server, "[::1]:0" if has_ipv6() else "127.0.0.1:0", answer)
    await server.start()
    await server.wait_for_termination()


async def asks_grpc_task():
    import grpc

    _channel, method = grpc_method(grpc.aio, "grpc_task")
    await method(b"grpc_task")


def serves_grpc_unix():
    serve_grpc("grpc_unix", f"unix:{os.getcwd()}/grpc")


def asks_grpc_unix():
    import grpc

    _channel, method = grpc_method(grpc, "grpc_unix")
    method(b"grpc_unix")


def zmq_socket(kind, module="zmq"):
    import zmq.asyncio

    return sys.modules[module].Context.instance().socket(getattr(zmq, kind))


def serve_zmq(name, kind, address):
    server = zmq_socket(kind)
    server.bind(address)
    publish(name, server.last_endpoint.decode())
    while True:
        server.recv_multipart()
        hold(name)


def serves_zmq():
    in_thread(serve_zmq, "zmq_idle", "REP", "tcp://127.0.0.1:*")
    serve_zmq("zmq", "REP", "tcp://127.0.0.1:*")


def asks_zmq():
    unused, server = zmq_socket("REQ"), zmq_socket("REQ")
    unused.connect(address_of("zmq_idle"))
    server.connect(address_of("zmq").replace("127.0.0.1", "localhost"))
    server.send(b"")
    server.recv()


def serves_zmq_poller():
    serve_zmq("zmq_poller", "ROUTER", f"ipc://{os.getcwd()}/zmq")


def asks_zmq_poller():
    server = zmq_socket("DEALER")
    server.connect(address_of("zmq_poller"))
    server.send(b"")
    server.poll()


async def serves_zmq_task():
    server = zmq_socket("REP", "zmq.asyncio")
    server.bind("tcp://127.0.0.1:*")
    publish("zmq_task", server.last_endpoint.decode())
    await server.recv()
    await hold_task("zmq_task")


async def asks_zmq_task():
    server = zmq_socket("REQ", "zmq.asyncio")
    server.connect(address_of("zmq_task"))
    await server.send(b"")
    await server.recv()


def asks_requests():
    import requests

    requests.get(url_of("threaded", "requests"))


async def serve_uvicorn(name, middleware=None):
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()
    if middleware:
        app.middleware("http")(middleware)

    async def chunks():
        yield b"first"
        await hold_task("uvicorn_stream")

    @app.get("/uvicorn_sync")
    def in_worker():
        hold("uvicorn_sync")

    @app.get("/{name}")
    async def in_task(name):
        if name == "uvicorn_stream":
            return fastapi.responses.StreamingResponse(chunks())
        if name != "quick":
            await hold_task(name)
        return None

    listener = socket.create_server(("127.0.0.1", 0))
    publish(name, listener.getsockname()[1])
    await uvicorn.Server(uvicorn.Config(app, log_level="error")).serve([listener])


async def serves_uvicorn():
    await serve_uvicorn("uvicorn")


async def serves_wrapped():
    async def pass_on(request, call_next):
        return await call_next(request)

    await serve_uvicorn("wrapped", pass_on)


def asks_wrapped():
    urllib.request.urlopen(url_of("wrapped"))


def serves_held_up():
    async def block(request, call_next):
        publish("blocking", "")
        hold("held_up")

    run_loop(serve_uvicorn("held_up", block))


def asks_held_up():
    urllib.request.urlopen(url_of("held_up"))


def asks_unread():
    address_of("blocking")
    urllib.request.urlopen(url_of("held_up"))


async def asks_uvicorn():
    import httpx

    await httpx.AsyncClient(timeout=None).get(url_of("uvicorn"))


def asks_uvicorn_sync():
    import httpx

    httpx.get(url_of("uvicorn", "uvicorn_sync"), timeout=3600)


async def asks_uvicorn_stream():
    import aiohttp

    response = await aiohttp.ClientSession().get(url_of("uvicorn", "uvicorn_stream"))
    await response.read()


async def serves_aiohttp():
    from aiohttp import web

    async def handle(request):
        if request.path != "/quick":
            await hold_task(request.path[1:])
        return web.Response()

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    publish("aiohttp", runner.addresses[0][1])
    await asyncio.Event().wait()


async def asks_aiohttp():
    import aiohttp

    kept_alive = aiohttp.ClientSession()
    await kept_alive.get(url_of("aiohttp", "quick"))
    await aiohttp.ClientSession().get(url_of("aiohttp"))


async def asks_aiohttp_tls():
    import aiohttp

    url = url_of("tls", "aiohttp_tls").replace("http:", "https:")
    await aiohttp.ClientSession().get(url, ssl=tls())


def run_loop(main):
    importlib.import_module("uvloop" if "uvloop" in sys.argv else "asyncio").run(main)


async def run_tasks(functions):
    await asyncio.gather(*(function() for function in functions), asyncio.Event().wait())


def main(side, *names):
    prefix = {"serve": "serves_", "ask": "asks_"}[side]
    functions = [globals()[prefix + name] for name in names if prefix + name in globals()]
    tasks = [each for each in functions if inspect.iscoroutinefunction(each)]
    if {"zmq", "zmq_task"} & set(names):  # two threads must not import these at once
        import fastapi  # noqa: F401
        import grpc  # noqa: F401
        import uvicorn  # noqa: F401
        import zmq.asyncio  # noqa: F401
    for function in functions:
        if function not in tasks:
            in_thread(function)
    if tasks:
        run_loop(run_tasks(tasks))
    threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
