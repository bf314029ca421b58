"""`--push`, with the real client and a small imitation of the hub on loopback."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

RUN = Path(__file__).parents[1] / "fixtures" / "format-1" / "run"


class Hub(BaseHTTPRequestHandler):
    """It has room for one repository, whose state is the server's `private` and `files`."""

    def do_GET(self):
        hub = self.server
        if "/tree/" in self.path:
            self.reply(
                [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in hub.files]
            )
        else:
            self.reply({"id": "you/codes", "private": hub.private, "sha": "0" * 40})

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer right":
            self.reply({"error": "Invalid credentials"}, 401)
        elif self.path == "/api/repos/create":
            status = 200 if hub.private is None else 409
            asked = json.loads(body)
            if hub.private is None:
                hub.private = asked.get("private") or asked.get("visibility") == "private"
            self.reply({"url": f"{hub.address}/you/codes"}, status)
        elif "/preupload/" in self.path:
            plainly = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply({"files": [file | plainly for file in json.loads(body)["files"]]})
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del hub.files[line["value"]["path"]]
            self.reply({"commitUrl": f"{hub.address}/you/codes/commit/1", "commitOid": "1"})
        else:
            self.reply({})

    def reply(self, value, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.private, server.files = None, {}
        server.address = f"http://127.0.0.1:{server.server_port}"
        look_up = socket.getaddrinfo

        def only_this_server(host, port, *more, **options):
            assert (host, port) == server.server_address
            return look_up(host, port, *more, **options)

        monkeypatch.setattr(socket, "getaddrinfo", only_this_server)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", "right")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def push(cli):
    return lambda *more: cli("export", RUN, "--out", "out", "--push", "you/codes", *more)


def exported():
    return {file.name: file.read_bytes() for file in Path("out").iterdir()}


@pytest.mark.parametrize("flags", [[], ["--public"]])
def test_a_new_repository_is_private_unless_asked(hub, push, flags):
    assert f"Hub:    {hub.address}/you/codes" in push(*flags).out
    assert hub.private == (not flags)
    assert hub.files == exported() and b'"you/codes"' in hub.files["README.md"]


def test_earlier_weights_go_and_other_files_stay(hub, push):
    hub.private, hub.files = True, {"model-00001-of-00002.safetensors": b"", "notes.txt": b"mine"}
    hub.files["adapter_config.json"] = b"{}"
    assert push().status == 0
    assert hub.files == {**exported(), "notes.txt": b"mine"}


def test_a_repository_that_is_public_already_gets_nothing(hub, push):
    hub.private = False
    assert "you/codes is public. Pass --public" in push().err
    assert not hub.files


def test_a_refused_upload_keeps_the_export(hub, push, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "wrong")
    done = push()
    assert done.status == 2 and "The export is in out, but was not uploaded" in done.err
    assert "model.safetensors" in exported()
