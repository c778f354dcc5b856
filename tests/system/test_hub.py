"""hf:// addresses, against a stand-in for the Hub on this host, and against the Hub itself."""

import hashlib
import http.server
import json
import os
import shutil
import threading

import pytest
from huggingface_hub import hf_hub_download

import graphs
from decoders import decoder
from harness import stagepipe, the_error
from text_models import encoder_folder
from zoo import download

COMMIT = "c0" * 20


class Hub(http.server.BaseHTTPRequestHandler):
    """Redirects each file to a blob, as the Hub does. Breaks off after `allowance` bytes."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(
                body[: self.server.allowance] if self.path.startswith("/blob/") else body
            )

    def do_GET(self):
        hub, name = self.server, self.path.split("/", 5)[-1]
        hub.paths.append(self.path)
        if self.path.startswith("/blob/"):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            body = hub.damage(hub.files[self.path[6:]])[start:]
            self.answer(206 if start else 200, body)
            if self.command == "GET":
                sent = min(len(body), hub.allowance)
                hub.allowance -= sent
                hub.sent += sent
        elif hub.busy_for > 0:
            hub.busy_for -= 1
            self.answer(429, **hub.advice)
        elif hub.failures.get(name, 0) > 0:
            hub.failures[name] -= 1
            self.answer(503, Retry_After=0)
        elif self.headers["Authorization"] != "Bearer secret":
            self.answer(401)
        elif self.path == "/api/models/me/net/revision/main":
            self.answer(
                200, json.dumps({"siblings": [{"rfilename": name} for name in hub.files]}).encode()
            )
        elif name in hub.files:
            content = hub.files[name]
            etag = f'"{hashlib.sha256(content).hexdigest()}"'
            self.answer(
                302,
                Location=f"/blob/{name}",
                X_Repo_Commit=COMMIT,
                X_Linked_Etag=etag,
                X_Linked_Size=hub.size or len(content),
            )
        else:
            self.answer(404)

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    model = graphs.perceptron(
        tmp_path / "net.onnx", save_as_external_data=True, location="net.data"
    )
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {
            f"x/{file.name}": file.read_bytes() for file in (model, tmp_path / "net.data")
        }
        server.allowance, server.sent, server.damage, server.size = 10**9, 0, bytes, None
        server.busy_for, server.paths, server.advice, server.failures = 0, [], {}, {}
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_TOKEN": "secret",
        }
        server.environment = {
            k: v for k, v in os.environ.items() if not k.startswith("HF_")
        } | settings
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def run(hub, address="hf://me/net", status=0, **settings):
    return stagepipe(
        "run", address, "--random", 1, ranks=2, status=status, env=hub.environment | settings
    )


def test_a_model_and_its_data_are_downloaded_once_and_then_work_offline(hub, tmp_path):
    assert "not in the cache" in the_error(run(hub, status=1, HF_HUB_OFFLINE="1"))
    run(hub)
    run(hub, "hf://me/net@main/x/net.onnx")
    assert hub.sent == sum(map(len, hub.files.values()))
    hub.shutdown()
    hub.server_close()
    assert "looking in the cache" in run(hub).stderr
    assert "cannot reach" not in run(hub, HF_HUB_OFFLINE="true").stderr
    hf_hub_download(
        "me/net", "x/net.data", cache_dir=tmp_path / "hf" / "hub", local_files_only=True
    )


def test_a_busy_hub_is_asked_again_and_the_cache_needs_no_token(hub):
    hub.busy_for = 1
    assert "trying again" in run(hub).stderr
    assert "looking in the cache" in run(hub, HF_TOKEN="expired").stderr


def test_a_busy_hub_never_leads_to_another_model(hub, tmp_path):
    hub.files["onnx/model.onnx"] = graphs.perceptron(tmp_path / "usual.onnx").read_bytes()
    run(hub, "hf://me/net/x/net.onnx")
    hub.busy_for, hub.advice = 100, {"Retry_After": 3600}
    result = run(hub, status=1)
    assert "try again in 3600 s" in result.stderr
    assert "add it to the address" in the_error(result)
    hub.busy_for, hub.advice = 1, {"Retry_After": 0}
    assert "trying again in 0 s" in run(hub).stderr
    assert "/blob/onnx/model.onnx" in hub.paths


def test_a_file_that_only_the_hubs_client_gets_says_how(hub):
    hub.size, hub.allowance = 60 * 10**9, 0
    assert "hf download 'me/net' 'x/net.onnx'" in the_error(run(hub, status=1))


def test_without_a_lock_no_partial_file_is_shared(hub, tmp_path):
    blobs = tmp_path / "hf" / "hub" / "models--me--net" / "blobs"
    name = hashlib.sha256(hub.files["x/net.data"]).hexdigest()
    (blobs.parent.parent / ".locks" / blobs.parent.name / f"{name}.lock").mkdir(parents=True)
    blobs.mkdir(parents=True)
    (blobs / f"{name}.incomplete").write_bytes(b"another's")
    run(hub)
    assert [file.read_bytes() for file in blobs.glob("*.incomplete")] == [b"another's"]


@pytest.mark.parametrize("revision", ["refs/pr/3", "refs%2Fpr%2F3"])
def test_a_revision_may_have_slashes(hub, revision):
    run(hub, f"hf://me/net@{revision}/x/net.onnx")
    assert hub.paths[0] == "/me/net/resolve/refs%2Fpr%2F3/x/net.onnx"


def test_variables_mean_what_they_do_to_hugging_faces_client(hub, tmp_path):
    assert "401" in the_error(run(hub, status=2, HF_HUB_DISABLE_IMPLICIT_TOKEN="1"))
    run(hub, HOME=str(tmp_path), HF_HOME="~/moved", HF_TOKEN="secret")
    assert (tmp_path / "moved" / "hub" / "models--me--net").is_dir()


def test_blobs_that_repositories_share_are_read(hub, tmp_path):
    run(hub)
    cache = tmp_path / "hf" / "hub"
    for number, blob in enumerate(list(cache.glob("models--me--net/blobs/*"))):
        (cache / "blobs" / f"0{number}").mkdir(parents=True)
        blob.symlink_to(blob.rename(cache / "blobs" / f"0{number}" / blob.name))
    assert "link out of the model's folder" in the_error(run(hub, status=2))
    (cache / "blobs" / ".huggingface-shared-blobs").touch()
    stagepipe("run", "hf://me/net", "--random", 1, "--verify", ranks=2, env=hub.environment)


def test_a_broken_download_goes_on_where_it_stopped(hub):
    hub.allowance = 50_000
    assert "run the command again" in the_error(run(hub, status=1))
    hub.allowance = 10**9
    run(hub)
    assert hub.sent == sum(map(len, hub.files.values()))


def test_a_damaged_download_is_not_kept(hub):
    hub.damage = lambda content: content[::-1]
    assert "arrived damaged" in the_error(run(hub, status=1))
    hub.damage = bytes
    run(hub)


def test_a_folder_comes_with_its_configuration_and_names_the_model(hub, tmp_path):
    hub.files["x/chat/model.onnx"] = decoder(tmp_path / "decoder.onnx").read_bytes()
    hub.files["x/config.json"] = b'{"max_position_embeddings": 300}'
    for offline in ("0", "1"):
        environment = hub.environment | {"HF_HUB_OFFLINE": offline}
        plan = json.loads(stagepipe("plan", "hf://me/net/x/chat", "--json", env=environment).stdout)
        assert (plan["name"], plan["max_context"]) == ("chat", 300)


def test_a_model_never_runs_without_the_configuration_that_the_hub_has(hub, tmp_path):
    hub.files["x/chat/model.onnx"] = decoder(tmp_path / "decoder.onnx").read_bytes()
    hub.files["x/config.json"] = b'{"max_position_embeddings": 300}'

    def plan(status, **settings):
        environment = hub.environment | settings
        address = "hf://me/net/x/chat/model.onnx"
        return stagepipe("plan", address, "--json", env=environment, status=status)

    run(hub, "hf://me/net/x/net.onnx")  # The cache now knows the revision.
    next((tmp_path / "hf").rglob("x/config.json")).unlink()
    hub.failures["x/config.json"] = 100
    assert "has a 'x/config.json'" in the_error(plan(1))
    assert "not in the cache" in the_error(plan(1, HF_HUB_OFFLINE="1"))
    hub.failures["x/config.json"] = 2
    assert json.loads(plan(0).stdout)["max_context"] == 300

    shutil.rmtree(next((tmp_path / "hf").rglob(".no_exist")))  # As `hf download` leaves a cache.
    hub.failures["x/genai_config.json"] = 100
    cached = plan(0)
    assert json.loads(cached.stdout)["max_context"] == 300
    assert "trying again" not in cached.stderr


def test_wrong_addresses_say_what_to_do(hub):
    assert "HF_TOKEN" in the_error(run(hub, status=2, HF_TOKEN="wrong"))
    assert "status 404" in the_error(run(hub, "hf://me/net/other.onnx", status=2))
    for address in ("hf://me", "hf://me/net/../../x.onnx", "hf://me/net@../x.onnx"):
        assert "hf://OWNER/REPO" in the_error(run(hub, address, status=2))
    hub.files["y/second.onnx"] = b""
    assert "x/net.onnx, y/second.onnx" in the_error(run(hub, status=2))


def test_a_model_from_the_real_hub(tmp_path):
    download("Xenova/all-MiniLM-L6-v2", "config.json")
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    stagepipe(
        "run",
        "hf://Xenova/all-MiniLM-L6-v2",
        "--random",
        2,
        "--verify",
        ranks=2,
        plain=True,
        env=environment,
    )


def test_text_comes_with_all_its_settings_or_not_at_all(hub, tmp_path):
    folder = encoder_folder(tmp_path / "encoder")
    files = [file for file in folder.rglob("*") if file.is_file()]
    hub.files = {str(file.relative_to(folder)): file.read_bytes() for file in files}
    (tmp_path / "in.txt").write_text("a\n")

    def embed(model, status=0, **settings):
        options = {"status": status, "env": hub.environment | settings}
        return stagepipe("run", model, "--input", tmp_path / "in.txt", **options)

    def vector(result):
        return json.loads(result.stdout)["response"]["body"]["data"][0]["embedding"]

    expected = vector(embed(folder))
    assert vector(embed("hf://me/net")) == expected
    assert vector(embed("hf://me/net", HF_TOKEN="expired")) == expected
    next((tmp_path / "hf").rglob("modules.json")).unlink()
    assert "'modules.json' cannot be had" in embed("hf://me/net", 2, HF_TOKEN="expired").stderr
