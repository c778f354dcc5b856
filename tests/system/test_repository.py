"""A model repository: its layout, config.pbtxt, its modes, and what it may not reach."""

import os
import shutil

import numpy as np
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton

import graphs
from harness import call, eventually, json_request, stagepipe, the_error, triton_inputs
from repositories import (
    EXPLICIT,
    ZEROS,
    adder,
    answering,
    change,
    configure,
    grpc_arrays,
    grpc_inputs,
    place,
    serve,
    states,
)
from text_models import chat_folder, client_of, encoder_folder, user

POLL = ("--model-control-mode", "poll", "--repository-poll-secs", 0.1)
TRITONS = """# As a Triton repository has it.
name: "a"
platform: "onnxruntime_onnx"
max_batch_size: 8
default_model_filename: "net.onnx"
input [ { name: "x", data_type: TYPE_FP32, dims: [ 4 ] } ]
output [ { name: "y", data_type: TYPE_FP32, dims: [ 4 ], label_filename: "labels.txt" } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 2, kind: KIND_CPU } ]
model_warmup [{ name: "w" inputs [{ key: "x" value { dims: [-1] zero_data: true } }] }]
version_policy: { specific: { versions: [1, 3] } }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
parameters { key: "ranks" value: { string_value: "2" } }
"""


def test_a_triton_repository_serves_as_it_is(tmp_path):
    encoding = "utf-8-sig"
    for version in (1, 2, 3):
        file = adder(tmp_path, "a", version)
        file.rename(file.with_name("net.onnx"))
    (tmp_path / "a/config.pbtxt").write_text(TRITONS, encoding, newline="\r\n")
    (tmp_path / "a/labels.txt").write_text("zero\none\ntwo\nthree\n", encoding, newline="\r\n")
    for version in (9, 10):
        adder(tmp_path, "b", version)
    (tmp_path / "README.md").write_text("Not a model.")
    with serve(tmp_path) as server, triton.InferenceServerClient(server.address) as client:
        assert states(server) == dict.fromkeys([("a", "1"), ("a", "3"), ("b", "10")], "READY")
        assert [answering(server, "a", version=each) for each in ("", "1", "3")] == [3, 1, 3]
        assert answering(server, "b") == 10
        assert call(server, "GET", "/v2/models/a/versions/2")[0] == 404
        assert client.get_model_metadata("a")["versions"] == ["1", "3"]
        assert client.get_model_config("a")["max_batch_size"] == 8
        plan = server.get("/api/v1/plan?model=a&version=1")
        assert (plan["max_batch"], len(plan["stages"])) == (8, 2)

        inputs = triton_inputs({"x": np.array([[0, 0, 0.5, 0]], "f4")})
        best = client.infer("a", inputs, outputs=[triton.InferRequestedOutput("y", class_count=1)])
        assert best.as_numpy("y")[0, 0].endswith(b":2:two")
        for ignored in ("instance_group", "preferred_batch_size", "intra_op_thread_count"):
            assert ignored in server.log()
        assert change(server, "a", "unload")[0] == 501
        assert len(client.get_inference_statistics()["model_stats"]) == 3
        report = stagepipe("report", "--url", server.url).stdout
        assert all(name in report for name in ("a, version 1", "b, version 10")), report
    assert server.process.returncode == 0


def test_what_would_change_an_answer_or_leave_the_repository_is_refused_by_name(tmp_path):
    root, outside = tmp_path / "root", adder(tmp_path, "outside", 7)
    adder(root, "a", 1)
    parameter = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}'.format
    refusals = {
        'backend: "python"': "backend",
        'platform: "ensemble"': "platform",
        'input [{ name: "x" dims: [4] reshape { shape: [2, 2] } }]': "reshape",
        'sequence_batching { control_input [{ name: "START" }] }': "control_input",
        'model_operations { op_library_filename: "a.so" }': "model_operations",
        'input [{ name: "x" data_type: TYPE_INT64 }]': "TYPE_INT64, and the model's is TYPE_FP32",
        'output [{ name: "z" }]': "no output 'z'",
        'name: "b"': "its folder's",
        "\n\nmax_batch_size: many": "line 3",
        "version_policy { specific { versions: [5] } }": "version 5",
        f'default_model_filename: "{outside}"': "out of the repository",
        'default_model_filename: "../../../outside/7/model.onnx"': "out of the repository",
        parameter("op_library", "1/model.onnx"): "command line",
        parameter("OnnxRuntime", "1/model.onnx"): "command line",
        parameter("draft", outside): "out of the repository",
        parameter("draft", "../a/1"): "path down",
        parameter("ranks", "two"): "ranks",
    }
    with serve(root, *EXPLICIT, "--load-model", "*") as server:
        for text, words in refusals.items():
            configure(root, "a", text)
            status, reply = change(server, "a")
            assert status in (400, 501), text
            assert words in reply["error"], text
        place(root, "link", 1).symlink_to(outside)
        assert "out of the repository" in change(server, "link")[1]["error"]
        for name in ("..", "..%2Foutside", "missing"):
            assert change(server, name)[0] == 404
        body = {"parameters": {"file:1/model.onnx": "AAAA"}}
        assert call(server, "POST", "/v2/repository/models/a/load", body)[0] == 501
        assert answering(server, "a") == 1


def test_loading_needs_a_key_and_keys_follow_their_file(tmp_path):
    root, keys = tmp_path / "root", tmp_path / "keys"
    adder(root, "a", 1)
    old, new = ({"Authorization": f"Bearer {word * 8}"} for word in ("old", "new"))
    keys.write_text("old" * 8 + "\n")
    with serve(root, *EXPLICIT, "--api-key-file", keys) as server:
        assert [change(server, "a", headers=each)[0] for each in (None, new, old)] == [
            401,
            401,
            200,
        ]
        keys.write_text("\r\n".join(["other" * 8, "new" * 8]))
        eventually(lambda: change(server, "a", headers=old)[0] == 401)
        eventually(lambda: change(server, "a", "unload", new)[0] == 200)
        assert call(server, "POST", "/v2/models/a/infer", json_request(ZEROS), new)[0] == 404
        assert call(server, "POST", "/api/v1/stop", None, new)[0] == 200


def test_a_model_that_does_not_fit_is_refused_with_the_figures(tmp_path):
    adder(tmp_path, "a", 1, mebibytes=60)
    adder(tmp_path, "b", 1, mebibytes=60)
    with serve(tmp_path, *EXPLICIT, "--load-model", "a", "--memory", "220MiB") as server:
        pids = [rank["pid"] for rank in server.ranks()]
        status, reply = change(server, "b")
        assert status == 413
        assert "220 MiB for all models" in reply["error"]
        assert "version 1 holds" in reply["error"]
        assert answering(server, "a") == 1
        assert [rank["pid"] for rank in server.ranks()] == pids
        assert [change(server, "a", "unload")[0], change(server, "b")[0]] == [200, 200]
        (host,) = server.get("/api/v1/memory")["hosts"]
        assert host["claimed_bytes"] == server.ranks()[0]["budget_bytes"] <= host["memory_bytes"]


def test_polling_follows_the_folder_and_waits_for_a_copy_to_end(tmp_path):
    root = tmp_path / "root"
    adder(root, "a", 1)
    whole = adder(tmp_path, "elsewhere", 2).read_bytes()
    with serve(root, *POLL) as server:
        with place(root, "a", 2).open("wb", buffering=0) as copy:
            copy.write(whole[:100])
            adder(tmp_path, "b", 1)
            (tmp_path / "b").rename(root / "b")  # Once that is served, polling has seen the copy.
            eventually(lambda: states(server).get(("b", "1")) == "READY")
            assert ("a", "2") not in states(server)
            assert "error" not in server.log()
            copy.write(whole[100:])
        eventually(lambda: answering(server, "a") == 2)

        place(root, "a", 3).write_bytes(whole[:-9])
        eventually(lambda: states(server).get(("a", "3")) == "UNAVAILABLE")
        assert answering(server, "a") == 2
        shutil.rmtree(root / "a/3")
        shutil.rmtree(root / "b")
        eventually(lambda: states(server) == {("a", "2"): "READY"})


def test_polling_waits_for_the_files_that_the_served_version_has(tmp_path):
    first = chat_folder(place(tmp_path, "a", 1).parent)
    with serve(tmp_path, *POLL) as server:
        shutil.copytree(first, tmp_path / "a/2", ignore=shutil.ignore_patterns("tokenizer.json"))
        eventually(lambda: "it lacks 'tokenizer.json'" in server.log())
        assert states(server) == {("a", "1"): "READY", ("a", "2"): "UNAVAILABLE"}
        shutil.copy(first / "tokenizer.json", tmp_path / "a/2")
        eventually(lambda: states(server) == {("a", "2"): "READY"})

        renamed = shutil.copytree(first, tmp_path / "a/.3")
        (renamed / "model.onnx").rename(renamed / "other.onnx")
        renamed.rename(tmp_path / "a/3")
        eventually(lambda: "it lacks 'model.onnx'" in server.log())
        configure(tmp_path, "a", 'default_model_filename: "other.onnx"')
        eventually(lambda: states(server) == {("a", "3"): "READY"})


def test_a_configuration_decides_the_outputs_and_a_states_first_shape(tmp_path):
    text = """g (float[1, n] x, float[1, past] s)
        => (float[1, m] next, float[1, m] inner, float[1, m] y) {
        next = Concat <axis = 1> (s, x)  inner = Neg(next)  y = Neg(inner) }"""
    graphs.build(place(tmp_path, "a", 1), text)
    configure(
        tmp_path,
        "a",
        """max_batch_size: 8
        input [{ name: "x" dims: [4] format: FORMAT_NHWC reshape { shape: [4] } }]
        output [{ name: "y" data_type: TYPE_FP32 }]
        sequence_batching { state [{ input_name: "s" output_name: "next" dims: [-1]
            initial_state { dims: [2] zero_data: true } }] }""",
    )
    inputs = {"x": np.ones((1, 4), "f4")}
    with (
        serve(tmp_path) as server,
        triton_grpc.InferenceServerClient(server.grpc_address) as client,
    ):
        result = client.infer("a", grpc_inputs(inputs), sequence_id=1, sequence_start=True)
        assert {name: each.tolist() for name, each in grpc_arrays(result).items()} == {
            "y": [[0, 0, 1, 1, 1, 1]]
        }
        body = json_request(inputs) | {"parameters": {"sequence_id": 1}}
        (output,) = call(server, "POST", "/v2/models/a/infer", body)[1]["outputs"]
        assert output["shape"] == [1, 10]
        assert [port.name for port in client.get_model_metadata("a").outputs] == ["y"]
        config = client.get_model_config("a", as_json=True)["config"]
        assert config["input"][0]["format"] == "FORMAT_NHWC"


def test_tritons_usual_file_is_served_from_wherever_a_link_now_leads(tmp_path):
    for release in (1, 2):
        file = adder(tmp_path / f"release{release}", "a", release)
        (file.parent / "onnx").mkdir()
        shutil.copy(adder(tmp_path, "other", 9), file.parent / "onnx")
    (tmp_path / "current").symlink_to("release1")
    with serve(tmp_path / "current", *EXPLICIT, "--load-model", "a") as server:
        assert answering(server, "a") == 1
        (tmp_path / "current").unlink()
        (tmp_path / "current").symlink_to("release2")
        assert change(server, "a") == (200, None)
        assert answering(server, "a") == 2


def test_text_goes_to_the_model_that_it_names(tmp_path):
    chat_folder(place(tmp_path, "chat", 1).parent)
    encoder_folder(place(tmp_path, "embed", 4).parent)
    with serve(tmp_path) as server:
        client = client_of(server)
        assert [model.id for model in client.models.list()] == ["chat", "embed"]
        reply = client.chat.completions.create(model="chat", messages=user("@greet"))
        assert reply.choices[0].message.content == "Good morning, world"
        assert len(client.embeddings.create(model="embed", input="a").data[0].embedding) == 16
        status, reply = call(server, "POST", "/v1/embeddings", {"input": "a"})
        assert (status, "chat" in reply["error"]["message"]) == (400, True)
        status, reply = call(server, "POST", "/v1/embeddings", {"input": "a", "model": "x"})
        assert (status, reply["error"]["code"]) == (404, "model_not_found")
        metrics = client.with_options(base_url=server.url).get("/metrics", cast_to=str)
        assert 'nv_inference_request_success{model="embed",version="4"} 1' in metrics
        assert 'nv_inference_request_success{model="chat",version="1"} 1' in metrics
        assert metrics.count("# TYPE nv_inference_request_success ") == 1


def test_mistakes_at_the_start(tmp_path):
    def error_of(*options, **settings):
        words = ["serve", "--listen", "127.0.0.1:0", "--model-repository", *options]
        return the_error(stagepipe(*words, status=2, **settings))

    assert "NAME/1/model.onnx" in error_of(tmp_path)
    assert "not a folder" in error_of(tmp_path / "missing")
    model = graphs.perceptron(place(tmp_path, "a", 1))
    assert "--ranks 2" in error_of(tmp_path, ranks=2, plain=True)
    assert "explicit" in error_of(tmp_path, "--load-model", "a")
    assert "MODEL" in error_of(tmp_path, model)
    os.truncate(model, 100)
    assert "model 'a' version 1" in error_of(tmp_path).replace('"', "'")
