"""The prefix cache."""

import pytest

from decoders import decoder, prompts
from decoding import Decoder
from generating import GENERATE, hits_of, metric
from harness import eventually, send, stopped
from server import Server


@pytest.mark.parametrize(("ranks", "options"), [(2, []), (4, ["--replicas", 2])])
def test_whole_blocks_of_the_same_tokens_are_read_once(path, ranks, options):
    oracle = Decoder(decoder(path))
    first, other = prompts(2, 64, 64)
    with Server(path, *options, ranks=ranks) as server:
        assert hits_of(server, oracle, first) == 0
        assert hits_of(server, oracle, first) == 48  # Its last token is computed again.
        assert hits_of(server, oracle, first + oracle.generate(first, 20) + [1, 2]) == 80
        assert hits_of(server, oracle, first[:40] + other) == 32
        assert hits_of(server, oracle, other[:16] + first[16:]) == 0
        assert metric(server, "stagepipe_prompt_tokens_total") == 3 * 64 + 86 + 104


def test_other_keys_and_other_salts_share_nothing(path, tmp_path, monkeypatch):
    oracle = Decoder(decoder(path))
    (prompt,) = prompts(1, 100, 100)
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone\r\n\r\n  two\r\n")
    monkeypatch.setenv("STAGEPIPE_API_KEY", "two")  # For `stop`.
    with Server(path, "--api-key-file", tmp_path / "keys") as server:
        askers = [
            ("one", {}),
            ("two", {}),
            ("one", {"cache_salt": "a"}),
            ("one", {"cache_salt": "b"}),
        ]
        for expected in (0, 96):
            assert [hits_of(server, oracle, prompt, key, **salt) for key, salt in askers] == [
                expected
            ] * 4


def test_the_cache_can_be_turned_off(path):
    oracle = Decoder(decoder(path))
    with Server(path, "--no-prefix-cache") as server:
        assert [hits_of(server, oracle, [5] * 100) for _ in range(2)] == [0, 0]


def test_a_prompt_that_was_left_half_read_shares_only_what_was_written(path):
    oracle = Decoder(decoder(path, max_positions=8192))
    (prompt,) = prompts(1, 3000, 3000)
    with Server(path, ranks=2) as server:
        with stopped(server.ranks()[1]["pid"]):
            connection = send(server, "POST", GENERATE, {"input_ids": prompt})
            eventually(lambda: metric(server, "stagepipe_generations_running") == 1)
            connection.close()
            eventually(lambda: metric(server, "stagepipe_generations_running") == 0)
        assert hits_of(server, oracle, prompt) == 0
