"""What `neuralforge serve` refuses, and how it ends. Every request goes to a server that the test started."""

import json
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPResponse
from pathlib import Path

import openai
import pytest
from serving import JSON, Server, error_of, make_folders, serve, wait_until

TEXT = "/v1/completions"
SHORT = {"model": "tiny", "prompt": "a secret", "max_tokens": 2}
HEAD = f"POST {TEXT} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()


@pytest.fixture(scope="module")
def root(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("limits")
    make_folders(folder)
    return folder


@pytest.fixture(scope="module")
def server(command: Path, root: Path) -> Iterator[Server]:
    limits = ["--batch", 1, "--max-queue", 1, "--max-body", 20000]
    with serve(command, root / "tiny", "--adapters", root / "adapters", *limits) as running:
        yield running


def read_error(connection: socket.socket) -> tuple[int, str]:
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        return error_of(response)


def test_web_pages_are_refused(server: Server) -> None:
    for method in ("POST", "OPTIONS"):
        for origin in ("https://page.example", "null", f"http://127.0.0.1:{server.port}"):
            assert server.ask(method, TEXT, SHORT, JSON | {"Origin": origin}) == (403, "origin_not_allowed")
    assert server.ask("GET", "/v1/models", None, {"Sec-Fetch-Site": "cross-site"}) == (403, "origin_not_allowed")
    for host in ("page.example", "localhost.page.example:80", "127.0.0.1.page.example", ""):
        assert server.ask("GET", "/v1/models", None, {"Host": host}) == (403, "host_not_allowed")
    for host in ("localhost", "LOCALHOST:1", "[::1]:8000"):
        assert server.ask("GET", "/v1/models", None, {"Host": host, "Sec-Fetch-Site": "none"})[0] == 200
    for headers in ({}, {"Content-Type": "text/plain"}, {"Content-Type": "text/plain; application/json"}):
        assert server.ask("POST", TEXT, SHORT, headers) == (415, "unsupported_media_type")
    assert server.ask("POST", TEXT, SHORT, {"Content-Type": "Application/JSON; charset=utf-8"})[0] == 200


def test_a_name_cannot_leave_the_folder(server: Server, root: Path) -> None:
    for place in ("outside", "adapters/.hidden", "adapters/all/inner"):
        shutil.copytree(root / "adapters" / "head", root / place)
    for name in ("../outside", str(root / "outside"), ".hidden", "all/inner", "all/", "..", ".", "", "a" * 5000):
        assert server.ask("POST", TEXT, SHORT | {"model": name}) == (404, "model_not_found")
    assert server.ask("POST", TEXT, SHORT | {"model": "all\0x"}) == (400, "invalid_value")
    assert server.ask("GET", "/v1/models/..%2Foutside") == (404, "model_not_found")
    assert ".hidden" not in server.ask("GET", "/v1/models")[1]


def test_bad_requests_get_errors_of_openais_shape(server: Server) -> None:
    nested = [b'{"prompt":' + b"[" * depth + b"]" * depth + b"}" for depth in (64, 9000)]
    for body in (b"", b"{", b"[]", b'{"a":"\xff"}', b'{"a":"\\ud800"}', b'{"n":1,"n":1}', b'{"seed":1e999}', *nested):
        assert server.ask("POST", TEXT, body) == (400, "invalid_json")
    assert server.ask("POST", TEXT, SHORT | {"é" * 300 + "!": 1}) == (400, "unsupported_parameter")
    assert server.ask("POST", TEXT, b"\xef\xbb\xbf" + json.dumps(SHORT | {"prompt": "\0"}).encode())[0] == 200
    assert server.ask("GET", TEXT) == (405, "method_not_allowed")
    assert server.ask("POST", "/v1/embeddings%ff", SHORT) == (404, "unknown_url")


def test_a_large_body_is_refused_before_it_has_come(server: Server) -> None:
    for rest in (b"Content-Length: 99999999999\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + b" " * 20001):
        with server.socket() as connection:
            connection.sendall(HEAD + rest)
            assert read_error(connection) == (413, "request_too_large")
    assert server.ask("POST", TEXT, json.dumps(SHORT).ljust(20000))[0] == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_client_that_leaves_makes_room(server: Server, stream: bool) -> None:
    disconnects = server.metric("disconnects_total")
    with closing(server.start_long_request(stream=stream)), closing(server.start_long_request(stream=stream)):
        wait_until(lambda: server.metric("requests_waiting") == server.metric("requests_running") == 1)
        assert server.metric("pool_pages_running") > 0
        assert server.ask("POST", TEXT, SHORT) == (503, "queue_full")
    wait_until(lambda: server.metric("requests_waiting") == server.metric("requests_running") == 0)
    assert (server.metric("disconnects_total"), server.metric("pool_pages_running")) == (disconnects + 2, 0)
    assert server.ask("POST", TEXT, SHORT)[0] == 200


def test_too_many_connections(command: Path, root: Path) -> None:
    with serve(command, root / "tiny", "--max-connections", 3) as server:
        with ExitStack() as held:
            for _ in range(3):
                held.enter_context(server.socket())
            assert server.ask("POST", TEXT, SHORT) == (503, "too_many_connections")
        wait_until(lambda: server.ask("POST", TEXT, SHORT)[0] == 200)


def test_slow_clients_are_cut_off_but_a_slow_reply_is_not(command: Path, root: Path) -> None:
    with serve(command, root / "tiny", "--client-timeout", 0.3, "--batch", 1) as server:
        running = server.start_long_request()
        wait_until(lambda: server.metric("requests_running") == 1)
        with closing(server.start_long_request(max_tokens=2)) as waiting:
            with server.socket() as silent, server.socket() as headers, server.socket() as body:
                headers.sendall(HEAD + b"X-Slow: ")
                body.sendall(HEAD + b"Content-Length: 1000\r\n\r\n")
                with pytest.raises(ConnectionError):
                    for _ in range(500):
                        with suppress(ConnectionError):
                            headers.sendall(b"a")
                        body.sendall(b" ")
                        time.sleep(0.02)
                for connection in (silent, headers, body):
                    assert read_error(connection) == (408, "request_timeout")
            running.close()
            assert waiting.getresponse().status == 200


def test_the_key(command: Path, root: Path) -> None:
    (root / "key").write_bytes(b"\xef\xbb\xbfopen-sesame\r\n\r\n")
    with serve(command, root / "tiny", "--api-key-file", root / "key") as server:
        for wrong in ("open-sesam", "open-sesame1", "open-sesameopen-sesame"):
            with server.client(wrong) as client, pytest.raises(openai.AuthenticationError):
                client.models.list()
        with server.client("open-sesame") as client:
            assert client.models.list(extra_headers={"Host": "any.example"}).data[0].id == "tiny"
        assert server.ask("POST", TEXT, SHORT) == server.ask("GET", "/metrics") == (401, "invalid_api_key")
        assert server.ask("GET", "/health")[0] == 200


def test_mistakes_at_the_start_are_named(command: Path, root: Path, server: Server) -> None:
    (root / "empty").write_text("\n")
    for options, words in (
        (["--api-key-file", root / "empty"], "not empty"),
        (["--port", server.port], "Address already in use"),
        (["--adapters", root / "missing"], "cannot read the folder of adapters"),
        (["--adapters", root / "adapters" / "all"], "is one adapter"),
        (["--adapters", root / "adapters", "--name", "all"], "are both called"),
        (["--adapters", root / "adapters", "--max-rank", 2, "--preload"], "has rank 3"),
        (["--pool-mib", 1, "--max-length", 30000], "make the pool larger"),
    ):
        port = [] if "--port" in options else ["--port", 0]
        arguments = [command, "serve", "--model", root / "tiny", "--device", "cpu", *port, *options]
        done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=30)
        assert done.returncode == 1 and words in done.stderr, done.stderr


def test_sigterm_drains(command: Path, root: Path) -> None:
    with serve(command, root / "tiny", "--batch", 1) as server:
        running = server.start_long_request()
        wait_until(lambda: server.metric("requests_running") == 1)
        with closing(server.start_long_request(max_tokens=300, stream=True)) as waiting:
            wait_until(lambda: server.metric("requests_waiting") == 1)
            server.process.terminate()
            wait_until(lambda: server.ask("GET", "/health") == (503, "shutting_down"))
            assert server.ask("POST", TEXT, SHORT) == (503, "shutting_down")
            running.close()
            events = waiting.getresponse().read()
        assert b'"finish_reason":"length"' in events and events.endswith(b"data: [DONE]\n\n")
        assert server.process.wait(30) == 0


@pytest.mark.parametrize("signals", [1, 2])
def test_a_drain_ends_with_its_time_or_a_second_signal(command: Path, root: Path, signals: int) -> None:
    with (
        serve(command, root / "tiny", "--drain-timeout", 0.1 if signals == 1 else 600) as server,
        closing(server.start_long_request()) as running,
    ):
        wait_until(lambda: server.metric("requests_running") == 1)
        server.process.terminate()
        if signals == 2:
            wait_until(lambda: server.ask("GET", "/health")[0] == 503)
            time.sleep(0.3)  # one that came sooner would count with the first
            server.process.terminate()
        assert error_of(running.getresponse()) == (503, "shutting_down")
        assert server.process.wait(30) == 0
