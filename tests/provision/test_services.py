"""Rate limits, logins and permissions, on stand-ins for huggingface.co and S3 that listen on loopback."""

import email.utils
import hashlib
import http.server
import os
import sys
import threading
import time

import pytest
import yaml

from crossdeploy.cache.entries import BuildCache
from crossdeploy.cache.s3 import S3Storage
from crossdeploy.config.source import Source
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store
from support import downloads
from support.project import REPOSITORY
from support.server import serving

MODEL = Source(huggingface="owner/net", file="m.onnx", sha256=hashlib.sha256(b"weights").hexdigest())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING_FACE_"))]:
        monkeypatch.delenv(name)
    with serving({"/owner/net/resolve/main/m.onnx": b"weights"}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.address)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        server.pauses = []
        monkeypatch.setattr(time, "sleep", server.pauses.append)
        server.fetch = lambda **options: Store(home=tmp_path, lock=Lock(tmp_path / "lock"), **options).file(
            MODEL, "model"
        )
        yield server


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "120"}, 120), ({"RateLimit": '"resolvers";r=0;t=299'}, 300), ({"Retry-After": "?"}, 2)],
)
def test_a_rate_limit_is_waited_out(hub, capsys, headers, seconds):
    hub.moods = [(429, headers)]
    assert hub.fetch().read_bytes() == b"weights"
    assert (
        hub.pauses == [seconds] and f"{seconds} s, since the server answered 429" in capsys.readouterr().out
    )


def test_retry_after_may_be_a_date(hub):
    hub.moods = [(503, {"Retry-After": email.utils.formatdate(time.time() + 100, usegmt=True)})]
    hub.fetch()
    assert hub.pauses == [pytest.approx(90, abs=11)]


def test_waiting_has_a_cap(hub):
    hub.moods = [(429, {"Retry-After": "200"})] * 2
    with pytest.raises(Unavailable, match="asks for a pause of 200 s") as caught:
        hub.fetch()
    assert hub.pauses == [200] and "HF_TOKEN" in caught.value.fix


@pytest.mark.parametrize("status", [401, 403])
def test_a_gated_model_is_explained(hub, status):
    hub.moods = [status]
    with pytest.raises(Unavailable, match=r"gated or private, ask for access at \S+/owner/net") as caught:
        hub.fetch()
    assert "try again" not in caught.value.fix and len(hub.requests) == 1


def test_the_token_is_the_variables_or_else_the_saved_one_and_no_mirror_gets_it(hub, tmp_path, monkeypatch):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfhf_saved\r\n")
    monkeypatch.setenv("HF_TOKEN", "")
    hub.fetch().unlink()
    monkeypatch.setenv("HF_TOKEN", "hf_set\n")
    hub.fetch().unlink()
    hub.files["/copy/net/resolve/main/m.onnx"] = b"weights"
    hub.fetch(mirrors={f"{hub.address}/owner": f"{hub.address}/copy"}).unlink()
    assert hub.logins == ["Bearer hf_saved", "Bearer hf_set", None]
    monkeypatch.setenv("HF_TOKEN", "hf_one\nhf_two")
    with pytest.raises(UserError, match="token in HF_TOKEN is not one line") as caught:
        hub.fetch()
    assert "hf_one" not in str(caught.value)


class StrictBucket(http.server.BaseHTTPRequestHandler):
    """It may not be listed, and it knows none of the newer checksums."""

    protocol_version = "HTTP/1.1"

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        body = self.server.objects.get(self.path)
        self.answer(*((403, b"<Error><Code>AccessDenied</Code></Error>") if body is None else (200, body)))

    def do_HEAD(self):
        self.do_GET()

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.read_only or any("checksum" in name.lower() for name in self.headers):
            self.answer(403, b"<Error><Code>AccessDenied</Code></Error>")
        else:
            self.server.objects[self.path] = body
            self.answer(200, b"")

    def log_message(self, *arguments):
        pass


@pytest.mark.ci
def test_a_bucket_that_cannot_be_listed_is_still_a_cache(tmp_path, monkeypatch, capsys):
    made, taken = tmp_path / "made", tmp_path / "taken"
    made.mkdir()
    taken.mkdir()
    (made / "unit.o").write_bytes(b"code")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StrictBucket) as server:
        server.objects, server.read_only = {}, False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
        settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "DEFAULT_REGION": "us-east-1"}
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr("sys.path", list(sys.path))
        cache = BuildCache([S3Storage("s3://builds", downloads.store())])
        assert not cache.retrieve("key", taken)
        cache.store("key", made)
        assert cache.retrieve("key", taken) and (taken / "unit.o").read_bytes() == b"code"
        assert "warning" not in capsys.readouterr().err
        server.read_only = True
        cache.store("other", made)
        assert "going on without the cache" in capsys.readouterr().err
        server.shutdown()


def test_the_nightly_workflow_saves_its_caches_after_a_failure():
    for job in yaml.safe_load((REPOSITORY / ".github/workflows/nightly.yml").read_text())["jobs"].values():
        steps = {step.get("uses", "").partition("@")[0]: step for step in job["steps"]}
        restore, save = steps["actions/cache/restore"], steps["actions/cache/save"]
        assert "!cancelled()" in save["if"] and save["with"].items() <= restore["with"].items()
