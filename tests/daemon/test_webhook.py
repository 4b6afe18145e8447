"""Events reach a webhook on a local server, in order, though it is busy, failing or down for a while."""

import contextlib
import json
import logging
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.processes import eventually
from tfscope.daemon import webhook
from tfscope.daemon.webhook import Webhook

HANG_UP = 0


def event(pid):
    return {"pid": pid, "kind": "stuck", "summary": "Stuck.", "command": ["train.py"], "host": "h"}


@pytest.fixture(autouse=True)
def _quick_and_direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(webhook, "FIRST_WAIT_S", 0.01)


class Server(HTTPServer):
    """Gives these answers in turn, each a status and its headers, and then accepts. It refuses until `serving`."""

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.answers, self.posts = list(answers), []
        self.address = f"http://127.0.0.1:{self.server_port}/secret"

    @contextlib.contextmanager
    def serving(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            yield self
            self.shutdown()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        posted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        self.server.posts.append((posted["event"]["pid"], status, time.time()))
        if status != HANG_UP:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()


def posts_of(server, pids):
    with server.serving():
        hook = Webhook(server.address, 30)
        for pid in pids:
            hook.send(event(pid))
        hook.wait(60)
    return [(pid, status) for pid, status, _ in server.posts]


@pytest.mark.parametrize("status", [429, 500, 503, HANG_UP])
def test_an_event_is_posted_again_before_any_later_one(status):
    server = Server((status, {}), (status, {"Retry-After": "soon"}))
    assert posts_of(server, [1, 2, 3]) == [(1, status), (1, status), (1, 200), (2, 200), (3, 200)]


@pytest.mark.parametrize("as_date", [False, True])
def test_nothing_is_posted_before_the_time_that_the_server_asks_for(as_date):
    moment = int(time.time()) + 2
    server = Server((429, {"Retry-After": formatdate(moment, usegmt=True) if as_date else "1"}))
    assert posts_of(server, [1, 2]) == [(1, 429), (1, 200), (2, 200)]
    refused, accepted = server.posts[0][2], server.posts[1][2]
    assert accepted >= (moment if as_date else refused + 1)


def test_an_event_that_is_refused_for_good_is_logged_and_holds_up_no_other(caplog):
    assert posts_of(Server((400, {})), [1, 2]) == [(1, 400), (2, 200)]
    assert "job 1's stuck event: the server answered 400" in caplog.text


def test_events_wait_for_a_server_that_is_down_and_sending_does_not(caplog):
    caplog.set_level(logging.INFO)
    server = Server()
    hook = Webhook(server.address, 30)
    hook.send(event(1))
    eventually(lambda: "trying again" in caplog.text)
    hook.send(event(2))
    with server.serving():
        hook.wait(120)
    assert ([pid for pid, *_ in server.posts], "secret" in caplog.text) == ([1, 2], False)


def test_an_event_is_given_up_in_the_end_and_the_log_says_so(monkeypatch, caplog):
    monkeypatch.setattr(webhook, "GIVE_UP_S", 0)
    assert posts_of(Server((503, {})), [1, 2]) == [(1, 503), (2, 200)]
    assert "job 1's stuck event: the server answered 503" in caplog.text
