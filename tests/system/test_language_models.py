"""Language models straight from Microsoft's builder and from Optimum."""

import os
import signal
import statistics

import pytest
from tokenizers import Tokenizer

from decoders import prompts
from decoding import Decoder, EncoderDecoderLoop
from exports import language_model
from generating import (
    GENERATE,
    assert_all_greedy,
    assert_greedy_through_a_loss,
    assert_within_estimates,
    metric,
    tokens_of,
)
from harness import concurrently, stagepipe
from server import Server
from streams import events
from zoo import download, exported

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

TOPICS = """tides, volcanoes, bread, the Roman Empire, photosynthesis, sorting in Python, bicycles,
    jazz, vaccines, the Moon, chess, rainbows, inflation, honeybees, glaciers, the printing press"""
FAMILIES = ["llama", "qwen2", "qwen3", "mistral", "gemma", "gemma2", "granite", "phi", "phi3"]
MODERN = ["gpt_oss", "lfm2", "lfm2_moe", "qwen3_5", "qwen3_5_moe"]


def folder_of(name):
    download("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    return language_model(name)


def chats(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    turn = "<|im_start|>user\nWrite a long essay about {}.<|im_end|>\n<|im_start|>assistant\n"
    return [tokenizer.encode(turn.format(topic.strip())).ids for topic in TOPICS.split(",")]


@pytest.mark.parametrize(
    ("name", "group"),
    [("smollm2_135m-int4", 1), ("smollm2_135m-int4", 2), ("smollm2_360m-int4", 1)],
)
def test_regret_is_no_worse_than_a_few_times_onnx_runtimes_own(name, group):
    folder = folder_of(name)
    batch = chats(folder)
    with Server(folder, "--max-context", 160, "--tensor-parallel", group, ranks=2) as server:
        assert server.get("/api/v1/plan")["decoding"] == "packed"
        ours = concurrently(lambda prompt: tokens_of(server, prompt, 125), batch, 16)
        assert_within_estimates(server)
    rounding, exact = Decoder(folder, exact=False), Decoder(folder)
    theirs = concurrently(lambda prompt: rounding.generate(prompt, 125), batch, 2)
    our_regrets, their_regrets = (
        [
            regret
            for pair in zip(batch, answers, strict=True)
            for regret in exact.regrets_at_once(*pair)
        ]
        for answers in (ours, theirs)
    )
    means = [statistics.mean(regrets) for regrets in (our_regrets, their_regrets)]
    print(f"{name}: mean regret {means[0]:.5f}, ONNX Runtime's {means[1]:.5f}")
    print(f"{name}: largest regret {max(our_regrets):.2f}")
    assert len(our_regrets) == 2000
    assert means[0] <= 3 * means[1]
    assert max(our_regrets) <= 1


def test_a_real_model_gives_the_same_tokens_whatever_the_company():
    folder = folder_of("smollm2_135m-int4")
    bodies = [
        {"input_ids": prompt * (1 + i % 4), "max_tokens": 40, "temperature": i % 2, "seed": i}
        for i, prompt in enumerate(chats(folder))
    ]

    def answers(server, clients, victim=None):
        def answer(body):
            tokens = []
            for event in events(server.address, GENERATE + "_stream", body):
                tokens += event["output_ids"]
                if victim and body is bodies[0] and len(tokens) == 5:
                    os.kill(victim, signal.SIGKILL)
            return tokens

        return concurrently(answer, bodies, clients)

    with Server(folder, "--threads", 1, "--no-prefix-cache") as server:
        alone = answers(server, 1)
    for ranks, threads in [(1, 2), (2, 1), (3, 1), (4, 1)]:
        with Server(folder, "--threads", threads, ranks=ranks) as server:
            assert answers(server, 16) == alone
            assert answers(server, 16) == alone
            assert metric(server, "stagepipe_prefix_hit_tokens_total") > 0
    for drafter, ranks in [("ngram", 1), (folder, 3)]:
        with Server(folder, "--draft", drafter, "--threads", 1, ranks=ranks) as server:
            assert answers(server, 2, victim=server.ranks()[-1]["pid"]) == alone
            assert metric(server, "stagepipe_accepted_tokens_total") > 0
    with Server(folder, "--cache-tokens", 400, ranks=2) as server:
        assert answers(server, 16, victim=server.ranks()[1]["pid"]) == alone
        assert metric(server, "stagepipe_generations_paused_total") > 0
        assert server.get("/api/v1/status")["restarts"] == 1


@pytest.mark.parametrize(
    ("name", "rounding"),
    [
        *((f"{family}-fp32", 1e-4) for family in FAMILIES),
        ("llama-optimum", 1e-4),
        ("llama-fp16", 0.05),
        ("llama-int8", 0.3),
        ("qwen2-int4", 0.3),
        ("gpt_oss-fp32", 1e-4),
        ("gpt_oss-int4", 1),
        ("lfm2_moe-fp32", 1e-4),
        ("qwen3_5_moe-fp32", 1e-4),
        ("qwen3_5_moe-int4", 1),
    ],
)
def test_small_random_models_of_each_family(name, rounding):
    folder = folder_of(name)
    for group in (1, 3):
        with Server(folder, "--tensor-parallel", group, ranks=3) as server:
            assert server.get("/api/v1/plan")["decoding"] == "packed"
            assert_all_greedy(server, Decoder(folder), prompts(12, 1, 200, 512), 30, rounding)


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize(
    "name",
    [
        *(f"{family}-{form}" for family in MODERN for form in ("fp32", "int4")),
        *(f"{family}-optimum" for family in ("flan_t5_small", "bart")),
    ],
)
def test_experts_hybrids_and_encoder_decoders(name, ranks):
    folder, rounding = folder_of(name), 1 if name.endswith("int4") else 1e-3
    oracle = (EncoderDecoderLoop if name.endswith("optimum") else Decoder)(folder)
    with Server(folder, ranks=ranks) as server:
        assert server.get("/api/v1/plan")["decoding"] == "packed"
        assert_all_greedy(server, oracle, prompts(9, 1, 200, 512), 30, rounding)
        assert_within_estimates(server)
        assert_greedy_through_a_loss(server, oracle, rounding)


@pytest.mark.parametrize("name", ["qwen3_5-fp32", "bart-optimum", "whisper_tiny-optimum"])
def test_they_also_run_plain(name):
    stagepipe("run", folder_of(name), "--decoding", "plain", "--random", 2, "--verify", ranks=2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt2-optimum", []),
        ("gpt2-optimum", ["--decoding", "plain"]),
        ("gpt2-optimum", ["--tensor-parallel", 2]),
        ("gpt2-merged", []),
        ("gpt2-past-no-positions", []),
    ],
)
def test_pretrained_gpt2(name, options):
    model = folder_of(name) if name.endswith("optimum") else exported(name)
    with Server(model, "--max-context", 128, *options, ranks=2) as server:
        assert server.get("/api/v1/plan")["decoding"] == (
            "plain" if "plain" in options else "packed"
        )
        assert_all_greedy(server, Decoder(model), prompts(8, 1, 90, 20_000), 10, 1e-3)
        assert_within_estimates(server)
