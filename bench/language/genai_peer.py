"""genai_peer.py FOLDER: onnxruntime-genai on two threads, in the environment of export.sh.

Each line in is a job, {"prompts": [...], "new": N, "chunk": N or 0}, which runs as one batch. Each
line out has its seconds to the first tokens and to the last.
"""

import json
import sys
import time

import numpy as np
import onnxruntime_genai as genai


def main() -> None:
    config = genai.Config(sys.argv[1])
    settings = {"session_options": {"intra_op_num_threads": 2}}
    config.overlay(json.dumps({"model": {"decoder": settings}}))
    model = genai.Model(config)
    for line in sys.stdin:
        job = json.loads(line)
        prompts = np.array(job["prompts"], np.int32)
        length = prompts.shape[1] + job["new"]
        options = {"chunk_size": job["chunk"]} if job["chunk"] else {}
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(
            batch_size=len(prompts),
            max_length=length,
            min_length=length,
            do_sample=False,
            **options,
        )
        generator = genai.Generator(model, parameters)
        start = time.perf_counter()
        generator.append_tokens(prompts)
        generator.generate_next_token()
        first = time.perf_counter() - start
        for _ in range(job["new"] - 1):
            generator.generate_next_token()
        print(json.dumps([first, time.perf_counter() - start]), flush=True)
        assert len(generator.get_sequence(0)) == length
        del generator


if __name__ == "__main__":
    main()
