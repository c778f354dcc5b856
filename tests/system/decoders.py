"""A tiny causal decoder with seeded weights, laid out as exported language models are."""

import numpy as np
import onnx

from graphs import build

VOCABULARY = 97
HEADS = 2
HEAD_SIZE = 16
WIDTH = HEADS * HEAD_SIZE


def decoder(
    path,
    layers=4,
    position_ids=True,
    merged=False,
    length_from_last=False,
    vocabulary=VOCABULARY,
    max_positions=1024,
    seed=0,
    lowest=-3e38,
):
    """Layer N ends at the node "hN", and the embeddings at "embedded".

    Without `position_ids`, positions follow from the past's length, so rows cannot be padded.
    That length is read at the start of the graph, from the first layer's past or, with
    `length_from_last`, the last one's. `merged` makes the graph one If on use_cache_branch, whose
    else branch ignores the past. A position of `max_positions` or more fails the step. `lowest` is
    added to the scores that the mask hides.
    """
    caches = [f"{layer}_{kind}" for layer in range(layers) for kind in ("key", "value")]
    inputs = ["int64[batch, sequence] input_ids", "int64[batch, total] attention_mask"]
    inputs += ["int64[batch, sequence] position_ids"] if position_ids else []
    inputs += [f"float[batch, {HEADS}, past, {HEAD_SIZE}] {_past(name)}" for name in caches]
    outputs = {"logits": f"float[batch, sequence, {vocabulary}]"}
    outputs |= {_present(name): f"float[batch, {HEADS}, total, {HEAD_SIZE}]" for name in caches}
    results = ", ".join(f"{kind} {name}" for name, kind in outputs.items())

    measured = _past(caches[-2 if length_from_last else 0])
    body = _body(layers, position_ids, measured)
    if merged:
        inputs.append("bool[1] use_cache_branch")
        body = f"""{", ".join(outputs)} = If(use_cache_branch) <
            then_branch = with_past () => ({results}) {{ {body} }},
            else_branch = no_past () => ({results}) {{ {_body(layers, position_ids, None)} }}>"""
    weights = _weights(layers, vocabulary, max_positions, seed) | {"lowest": np.float32(lowest)}
    build(path, f"g ({', '.join(inputs)}) => ({results}) {{ {body} }}", weights)
    if merged:
        _name_branch_nodes(path)
    return path


def prompts(count, shortest=1, longest=40, vocabulary=VOCABULARY, seed=0):
    """Lists of tokens, whose lengths are spread evenly."""
    random = np.random.default_rng(seed)
    lengths = np.linspace(shortest, longest, count).astype(int)
    return [random.integers(vocabulary, size=length).tolist() for length in lengths]


def _past(cache):
    return f'"past_key_values.{cache.replace("_", ".")}"'


def _present(cache):
    return f'"present.{cache.replace("_", ".")}"'


def _body(layers, position_ids, measured):
    """`measured` is the past whose shape is read, or None for a graph that has no past."""
    start = "start = Identity(zero)"
    if measured:
        start = f"past_shape = Shape({measured})\n start = Gather(past_shape, two)"
    names = ["embedded", *(f"h{layer}" for layer in range(layers))]
    return f"""
        {start}
        ids_shape = Shape(input_ids)
        length = Gather(ids_shape, one)
        end = Add(start, length)
        new_positions = Range(start, end, one)
        columns = Range(zero, end, one)
        rows = Unsqueeze(new_positions, axis_1)
        causal = LessOrEqual(columns, rows)
        wide_mask = Unsqueeze(attention_mask, axes_1_2)
        real = Cast <to = 9> (wide_mask)
        visible = And(causal, real)
        bias = Where(visible, nothing, lowest)
        words = Gather(word_table, input_ids)
        places = Gather(position_table, {"position_ids" if position_ids else "new_positions"})
        embedded = Add(words, places)
        {"".join(_layer(i, names[i], names[i + 1], bool(measured)) for i in range(layers))}
        final = LayerNormalization(h{layers - 1}, final_scale)
        logits = MatMul(final, head)
    """


def _layer(i, source, result, has_past):
    def heads(kind):
        return f"""
            flat_{kind}{i} = MatMul(normal{i}, w_{kind}{i})
            split_{kind}{i} = Reshape(flat_{kind}{i}, by_head)
            {kind}{i} = Transpose <perm = [0, 2, 1, 3]> (split_{kind}{i})"""

    def remember(kind):
        cache = f"{i}_{kind}"
        if has_past:
            return f"{_present(cache)} = Concat <axis = -2> ({_past(cache)}, {kind}{i})"
        return f"{_present(cache)} = Identity({kind}{i})"

    return f"""
        normal{i} = LayerNormalization({source}, attention_scale{i})
        {heads("query")} {heads("key")} {heads("value")}
        {remember("key")}
        {remember("value")}
        keys{i} = Transpose <perm = [0, 1, 3, 2]> ({_present(f"{i}_key")})
        scores{i} = MatMul(query{i}, keys{i})
        masked{i} = Add(scores{i}, bias)
        shares{i} = Softmax(masked{i})
        mixed{i} = MatMul(shares{i}, {_present(f"{i}_value")})
        by_token{i} = Transpose <perm = [0, 2, 1, 3]> (mixed{i})
        joined{i} = Reshape(by_token{i}, by_width)
        attention{i} = MatMul(joined{i}, w_out{i})
        attended{i} = Add({source}, attention{i})
        renormal{i} = LayerNormalization(attended{i}, perceptron_scale{i})
        up{i} = MatMul(renormal{i}, w_up{i})
        bent{i} = Tanh(up{i})
        down{i} = MatMul(bent{i}, w_down{i})
        {result} = Add(attended{i}, down{i})
    """


def _weights(layers, vocabulary, max_positions, seed):
    random = np.random.default_rng(seed)

    def normal(*shape, scale=1.0):
        return (random.normal(size=shape) * scale).astype(np.float32)

    def matrix(rows, columns, gain=1.0):
        return normal(rows, columns, scale=gain / rows**0.5)

    weights = {
        "zero": np.int64(0),
        "one": np.int64(1),
        "two": np.int64(2),
        "axis_1": np.array([1]),
        "axes_1_2": np.array([1, 2]),
        "by_head": np.array([0, 0, HEADS, HEAD_SIZE]),
        "by_width": np.array([0, 0, WIDTH]),
        "nothing": np.float32(0),
        "word_table": normal(vocabulary, WIDTH),
        "position_table": normal(max_positions, WIDTH),
        "final_scale": 1 + normal(WIDTH, scale=0.1),
        "head": matrix(WIDTH, vocabulary, 2),
    }
    for i in range(layers):
        # Sharp and loud attention, so that a fault anywhere in a cache soon changes a token.
        weights |= {
            f"attention_scale{i}": 1 + normal(WIDTH, scale=0.1),
            f"w_query{i}": matrix(WIDTH, WIDTH, 3 / HEAD_SIZE**0.5),
            f"w_key{i}": matrix(WIDTH, WIDTH),
            f"w_value{i}": matrix(WIDTH, WIDTH),
            f"w_out{i}": matrix(WIDTH, WIDTH, 1.5),
            f"perceptron_scale{i}": 1 + normal(WIDTH, scale=0.1),
            f"w_up{i}": matrix(WIDTH, 2 * WIDTH),
            f"w_down{i}": matrix(2 * WIDTH, WIDTH),
        }
    return weights


def _name_branch_nodes(path):
    model = onnx.load(path)
    model.graph.node[0].name = "choice"
    for branch in model.graph.node[0].attribute:
        for node in branch.g.node:
            node.name = node.output[0]
    onnx.save(model, path)
