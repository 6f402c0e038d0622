"""A model by name, from a hub on this machine that may refuse a file or be away."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from models import tiny_transformers
from models.tiny_texts import ENCODERS, SENTENCES, write_encoder

from wingrad.errors import FileError
from wingrad.models import Encoder

NAME = "someone/tiny"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, name = self.server, self.path.split("/", 5)[5]
        hub.asked.append(name)
        path, headers, content = hub.folder / name, {"X-Repo-Commit": hub.commit}, b""
        if name in hub.refused:
            status = 403
        elif path.is_file():
            status, content = 200, path.read_bytes()
            headers["ETag"] = hashlib.sha1(content).hexdigest()
        else:
            status = 404
            headers = {} if hub.is_mirror else headers | {"X-Error-Code": "EntryNotFound"}
        self.send_response(status)
        for header in (headers | {"Content-Length": len(content)}).items():
            self.send_header(*header)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.folder = write_encoder(tmp_path / "model", *ENCODERS["settings"])
        hub.commit, hub.asked, hub.refused, hub.is_mirror = "1" * 40, [], (), False
        url = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_that_was_used_once_needs_one_call_or_none(hub, is_mirror, tmp_path, monkeypatch):
    hub.folder, hub.is_mirror = tiny_transformers.write(tmp_path / "x", "bert"), is_mirror
    config = json.loads((hub.folder / "config.json").read_text())
    (hub.folder / "config.json").write_text(json.dumps(config | {"architectures": None}))
    expected = Encoder(hub.folder)(SENTENCES)
    assert np.array_equal(Encoder(NAME)(SENTENCES), expected) and "modules.json" in hub.asked
    hub.asked.clear()
    assert np.array_equal(Encoder(NAME)(SENTENCES), expected) and hub.asked == ["config.json"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert np.array_equal(Encoder(NAME)(SENTENCES), expected)


@pytest.mark.parametrize(
    "name", ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"]
)
def test_a_file_out_of_reach_is_not_taken_for_absent(hub, name, monkeypatch):
    hub.refused = [name]
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        with pytest.raises(FileError, match=f"{name} of {NAME} is not in the cache"):
            Encoder(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    hub.refused = ()
    assert np.array_equal(Encoder(NAME)(SENTENCES), Encoder(hub.folder)(SENTENCES))


def test_a_new_revision_may_have_what_the_old_one_lacked(hub):
    hub.is_mirror, modules = True, hub.folder / "modules.json"
    expected, aside = Encoder(hub.folder)(SENTENCES), modules.rename(hub.folder / "aside")
    Encoder(NAME)
    hub.commit, _ = "2" * 40, aside.rename(modules)
    assert np.array_equal(Encoder(NAME)(SENTENCES), expected)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_wrong_name_is_said_to_be_one(hub, is_mirror, tmp_path):
    hub.folder, hub.is_mirror = tmp_path, is_mirror
    with pytest.raises(FileError, match="check the name"):
        Encoder(NAME)
