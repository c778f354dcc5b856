"""What the tests of decoders share."""

import json
import os
import re
import signal
import urllib.request

from harness import call, concurrently, stagepipe
from streams import events, streamed_tokens

GENERATE = "/v2/models/m/generate"
HITS = "stagepipe_prefix_hit_tokens_total"


def generate(server, prompt, count, headers=None, **options):
    body = {"input_ids": prompt, "max_tokens": count} | options
    status, reply = call(server, "POST", GENERATE, body, headers)
    assert status == 200, reply
    return reply


def tokens_of(server, prompt, count, **options):
    return generate(server, prompt, count, **options)["output_ids"]


def assert_greedy(oracle, prompt, tokens, count, rounding=1e-4):
    """Where they part from the plain loop's, they must be a tie within rounding."""
    assert len(tokens) == count
    assert max(oracle.regrets(prompt, tokens)) < rounding


def assert_all_greedy(server, oracle, batch, count, rounding=1e-4):
    answers = concurrently(lambda prompt: streamed_tokens(server.address, prompt, count), batch, 16)
    for prompt, tokens in zip(batch, answers, strict=True):
        assert_greedy(oracle, prompt, tokens, count, rounding)


def assert_within_estimates(server):
    for rank in server.ranks():
        assert rank["peak_rss_bytes"] <= rank["estimated_bytes"], rank


def metric(server, name, headers=None):
    request = urllib.request.Request(server.url + "/metrics", headers=headers or {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return float(re.search(rf"^{name}{{.*}} (\S+)$", reply.read().decode(), re.M)[1])


def hits_of(server, oracle, prompt, key="", **options):
    """How many of its tokens the prefix cache had."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    before = metric(server, HITS, headers)
    assert_greedy(oracle, prompt, tokens_of(server, prompt, 20, headers=headers, **options), 20)
    return metric(server, HITS, headers) - before


def plan_of(model, *options, ranks=None):
    return json.loads(stagepipe("plan", model, "--json", *options, ranks=ranks).stdout)


def assert_greedy_through_a_loss(server, oracle, rounding):
    """The last rank is killed in the middle of a stream."""
    prompt, victim = [5, 6, 7], server.ranks()[-1]["pid"]
    stream = events(server.address, GENERATE + "_stream", {"input_ids": prompt, "max_tokens": 400})
    tokens = next(stream)["output_ids"]
    os.kill(victim, signal.SIGKILL)
    tokens += [token for event in stream for token in event["output_ids"]]
    assert len(tokens) == 400
    assert max(oracle.regrets_at_once(prompt, tokens)) <= rounding
