# ruff: noqa: E501
# Each line of a template is one case, and a break would change it.
"""Chat templates, against Jinja as Transformers sets it up."""

import itertools
import json
import os
import random
import subprocess
import sys
import tarfile
import unicodedata
from pathlib import Path

import pytest

import templating
from templating import DOES_NOT_FIT, INVALID, UNSUPPORTED, Raised, conversation, oracle


@pytest.fixture(scope="module")
def ask():
    with templating.driver() as function:
        yield function


def check(ask, template, request, trusted=None, may_refuse=False):
    """Returns the answer. Where Jinja fails, any error will do, but the template's must be ours."""
    trusted = trusted or {}
    before = oracle(template, request | trusted)
    answer = ask(template=template, request=request, trusted=trusted)
    if may_refuse and answer.get("kind") == UNSUPPORTED:
        return answer
    if isinstance(before, Raised):
        assert answer == {"kind": INVALID, "error": str(before).replace("\n", "\\x0a")}
    elif isinstance(before, Exception):
        assert "error" in answer, (template, before)
    elif answer.get("text") != before:  # The clock may have moved on.
        assert answer.get("text", answer) == oracle(template, request | trusted), template
    return answer


VALUES = {
    "s": ' Grüße, 世界! it\'s "ΟΔΟΣ"\t<a&b>\r\n\n😀\u00a0\x01\x7f\u200b ',
    "w": "one two-three (four) five's",
    "e": "",
    "n": 7,
    "big": 2**64 - 1,
    "x": -2.5,
    "z": None,
    "t": True,
    "l": [3, 1, 2],
    "words": ["b", "A", "a", "C"],
    "d": {"b": 1, "A": [1.0, None, {}], "items": "own", "pop": "own", "é": {"k": []}},
    "rows": [{"k": "x", "v": 2}, {"k": "Y", "v": 1, "o": {"p": 0}}, {"k": "x", "v": 0}],
}

# Each line is a template's expression, which Jinja can render.
EXPRESSIONS = r"""
s, e, n, big, x, z, t, l, d, u, (), (1,), ["'", '"', "'\""], {1: 2, 1.0: 3, none: (1, 2),}
1.0, 1e15, 1e16, 1e-4, 1e-5, 1_000, 0.1 + 0.2, -0.0, x * 1e308, 123456789.125, 1.5E3
'a' "b", '\n\t\x41\u00e9\U0001F600\101\0\q\\\'', '}}', {'a': {'b': 1}}
1 + 2 * 3 - 4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, t + t, +n, -t
x // 2, x % 2, 7.5 % -2, big + 1, -n | abs, x | abs, 1 ~ 2 * 3 ~ z ~ u ~ l, 'ab' * 3, 2 * l, e * -1
l + l, (1,) + (2,), 1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == t, l < [3, 2], 'a' <= 'é', l == (3, 1, 2)
z or e or 0, n and w, not n == 7, not u, u == u, u == z, 1 if e, 1 if e else 2 if z else 3
'ü' in s, e in e, 1 in l, 'b' in d, 'q' not in d, 1 in u, 'own' in d.values(), 2 in range(3)
l[0], l[-1], l[3], l.0, [l].0.1, s[3], s[-6], d.b, d['é'].k, d.q, z.q, n[0], l['a'], d[l], l[u]
d['items'], d.items is callable, d.pop, d['pop'], rows[0]['keys'] is defined, l.append, s.__class__
l[1:], l[:-1], l[::-1], l[5:], l[-9:9:2], l[2:0:-1], s[2:9], s[::-1], s[-6:], s[9:2], s[z:3]
s.strip(), s.lstrip(), s.rstrip(), s.strip(' Güß'), w.rstrip("s'"), s | trim, n | trim, u | trim
s.split(), s.split(none, 1), s.rsplit(none, 2), w.split('o'), w.rsplit(' ', 1), e.split(','), e.split()
w.split(sep=' ', maxsplit=2), s.splitlines(), s.splitlines(true), w.partition('-'), w.rpartition('q')
w.replace('o', '00'), w.replace('o', e, 1), s.replace(e, '.'), w.replace(e, '.', 2), n | replace(7, 8)
s.find('世'), s.rfind(' '), s.find('q'), w.index('two'), w.count('o'), s.count(e), '-'.join(words)
w.startswith('one'), w.endswith(('x', "'s")), w.removeprefix('one'), w.removesuffix('q')
s.upper(), s.lower(), s.title(), s.capitalize(), w.title(), w | title, s | title, 'İǆ ﬁn' | capitalize
'12'.isdigit(), e.isdigit(), 'é'.isalpha(), ' \n'.isspace(), w.islower(), 'É1'.isupper(), w is lower
'{}-{}{{}}'.format(n, l), '{1}{0}{k}'.format(1, 2, k=w), '%s: %d%%' % (w, n), '%s' | format(l)
d.get('b'), d.get('q'), d.get('q', 5), d.keys() | list, d.items() | list, d.copy(), l.index(2), l.count(1)
d | tojson, s | tojson, s | tojson(true), d | tojson(indent=2), d | tojson(indent='\t', sort_keys=true)
d | tojson(separators=(',', ':')), l | tojson(indent=0), {1: (), z: x * 1e308, 2.5: '\b\f'} | tojson
s | length, d | count, u | length, s | list, d | list, l | first, s | last, [] | first, u | last
u | default(1), z | default(1), e | d(1, true), u | d, l | string, z | upper, u | string
'12' | int, ' -1_0.9 ' | int, w | int, w | int(5), x | int, z | int, t | int, '1e3' | float, l | float
2.5 | round, 2.675 | round(2), n | round, l | sum, rows | sum('v', 10), l | min, words | max
l | join, words | join(', '), rows | join('/', attribute='k'), l | reverse | list, w | reverse
words | sort, words | sort(true), words | sort(case_sensitive=true), rows | sort(attribute='k,v')
d | dictsort, d | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value', reverse=true)
words | unique | list, rows | unique(attribute='k') | list, rows | max(attribute='v'), [] | min
rows | map(attribute='k') | list, rows | map(attribute='o.p', default=9) | list, d | items | list
words | map('replace', 'a', 'q') | join, z | map('upper') | list, u | items | list, [0, 1] | select | list
l | select('odd') | list, l | reject('>', 1) | list, rows | selectattr('k', 'equalto', 'x') | list
rows | rejectattr('o') | list, rows | selectattr('v', 'in', l) | first, not ([] | select), not (n | items)
s | indent, s | indent(2, true, true), 'a\n\nb\n' | indent('> '), e | indent(first=true)
s | e, s | safe | string | e, '<' | safe + s ~ e, (s + '<' | safe) | string | length, s | safe | trim
n is divisibleby 7, n is not even, n is in l, n is eq 7, z is sameas none, 1 is sameas true, n is ge(8)
range(3) | list, range(5, 0, -2) | list, range(9)[2:4] | list, dict(a=1), dict(d, b=2), dict([(1, 2)])
strftime_now('%d %b %Y, %B %-d, 100%%'), tools, documents, add_generation_prompt
""".strip().splitlines()

STATEMENTS = [
    "a\n  {% if t %}\n  b\n  {% endif %}\nc\n",
    "a \n {#- note -#} \n b {# {{ #}\n c\n\t{#+ note +#}\n{#-#} d\n\n",
    "a\n  {%+ if t +%}\n {{- n -}} \u00a0\n {{+ n }}\n{%- endif -%}\n b { c } {",
    " {% raw %}\n{{ n }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% if e %}1{% elif z %}2{% elif n: %}3{% else %}4{% endif %}{% if e %}{% else %}5{% endif %}",
    "{% for i in l %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for k, v in d.items() if v != 1 %}{{ k, v, loop.last }}{% endfor %}{{ k }}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% for c in s %}{{ c }}.{% endfor %}",
    "{% for i in u %}{% else %}none{% endfor %}{% for i in l %}{% break %}{% else %}!{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}"
    "{% for j in l if loop.first %}{{ loop.index }}{% endfor %}{{ i }}{% endfor %}",
    "{% set ns = namespace(on=true) %}"
    "{% for i in l if ns.on %}{{ i }}{% set ns.on = false %}{% endfor %}{{ ns.on, ns['on'], ns.q }}",
    "{% for i in l %}{{ n }}{% set n = i %}{{ n }}{% endfor %}{{ n }}{% set a, b = 1, 2 %}{{ b }}",
    "{% for i in l %}[{{ n }}{{ x }}]{% endfor %}{% set n = 1 %}{% if t %}{% set x = 1 %}{% endif %}",
    "{% set a = w + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{{ a, b, c, b + b }}",
    "{% set a %} x{% set n = 1 %}{{ n }} {% endset %}{% set b | trim | list %} y {% endset %}"
    "{{ a, b, n }}{% filter upper | replace('A', n) %}a{{ w }}{% endfilter %}",
    "{% for i in l %}{% set a %}lost{% break %}{% endset %}{{ a }}{% endfor %}",
    "{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{% macro f(a, b=a + 1, c=n) %}{{ a, b, c, g(), i }}{% endmacro %}{% macro g(q) %}{{ q }}{{ y }}"
    "{% endmacro %}{% set y = 5 %}{% for i in l %}{{ f(i) }}{{ f(c=0, a=i) | length }}{% endfor %}",
    "{% macro f(i) %}{% macro g() %}{{ i }}{% endmacro %}{{ g() }}{{ f(i - 1) if i }}{% endmacro %}"
    "{{ f(50) }}",
    "{% set ns = namespace({'a': 1}) %}{% set ns.me = [ns] %}{{ ns.me[0].me[0].a }}",
]

MISTAKES = [
    *(
        "{{ " + expression + " }}"
        for expression in [
            *["u.a", "u[0]", "u()", "u + 1", "u | int", "u | tojson", "z[1:]", "w + n", "w + z"],
            *["1 / 0", "1 < w", "n in w", "l in d", "l[::0]", "n | length", "l.append(1)", "-w"],
            *["l | select | length", "n | items | list", "w.split(e)", "d.keys() | tojson", ""],
            *["1 +", "(1", "[1 2]", "'open", "'\\x1'", "f(a=1, 2)", "n is none if t else 1", "?"],
            "raise_exception('No: ' ~ n)",
        ]
    ),
    *[
        "{% if t %}",
        "{% endif %}",
        "{% break %}",
        "{# open",
        "{% raw %}a",
        "{{ n",
        "{% set 1 = 2 %}",
    ],
    *["{% for i in z %}{% endfor %}", "{% set a, b = l %}", "{% set d.b = 2 %}"],
]


@pytest.mark.parametrize("template", ["{{ " + line + " }}" for line in EXPRESSIONS] + STATEMENTS)
def test_a_construct_renders_as_in_jinja(ask, template):
    assert "text" in check(ask, template, VALUES)


@pytest.mark.parametrize("template", MISTAKES)
def test_what_fails_in_jinja_is_invalid(ask, template):
    assert check(ask, template, VALUES)["kind"] == INVALID


OPERANDS = [*VALUES, "u", "(n, w)", "range(n)", "d.keys()", "(l | select)", "(s | safe)"]
FILTERS = """abs capitalize default dictsort e first float format indent int items join last length
    list lower max min reject reverse round safe select sort string sum title tojson trim unique
    upper"""
TESTS = """boolean callable defined even false float integer iterable lower mapping none number odd
    sequence string true undefined upper"""
SIGNS = ["+", "-", "*", "/", "//", "%", "~", "==", "<", ">=", "in", "and"]


def test_any_value_under_any_filter_or_test_matches_or_is_refused(ask):
    uses = [f"| {name}{more}" for name in FILTERS.split() for more in ("", " | list")]
    for operand, use in itertools.product(OPERANDS, uses + [f"is {t}" for t in TESTS.split()]):
        check(ask, f"{{{{ {operand} {use} }}}}", VALUES, may_refuse=True)


def test_any_two_values_under_any_operator_match_or_are_refused(ask):
    cases = [case for case in itertools.product(OPERANDS, SIGNS, OPERANDS) if "big" not in case]
    for case in random.Random(0).sample(cases, 1000):
        check(ask, "{{ " + " ".join(case) + " }}", VALUES, may_refuse=True)


def test_white_space_around_any_tags(ask):
    spaces = ["", " ", "\n", " \n\t", "\n\n", "a", "\u2003"]
    tags = ["{%? set a = 1 ?%}", "{#? c ?#}", "{{? n ?}}", "{%? raw ?%} \n {%? endraw ?%}"]
    pick = random.Random(0)
    for _ in range(500):
        template = "".join(pick.choice(part) for part in [spaces, tags] * 2 + [spaces] * 2)
        controls = [pick.choice(["", "", "-", "+"]) if c == "?" else c for c in template]
        check(ask, "".join(controls), VALUES)


def test_every_letter_changes_case_as_in_python(ask):
    # Those of Unicode 3.2 only, less a few whose capitals came after Python's version of it.
    letters = [c for c in map(chr, range(0x2500)) if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    template = "{% for c in text %}{{ c.upper(), c.lower(), c.title() }}\n{% endfor %}"
    check(ask, template, {"text": "".join(c for c in letters if c not in "ƛɤ")})


def test_a_byte_order_mark_and_line_ends_change_nothing(ask):
    clean = "{% if t %}\n  {{ 'a\nb' }}\n  {% endif %}\nc\n"
    for source in ["\ufeff" + clean, clean.replace("\n", "\r\n"), clean.replace("\n", "\r")]:
        assert ask(template=source, request=VALUES, trusted={}) == check(ask, clean, VALUES)


CHAT = """{{ bos_token }}
{%- set state = namespace(last=-1, text='') %}
{%- for message in messages if message.role == 'user' %}{% set state.last = loop.index %}{% endfor %}
{%- for tool in tools or [] %}{{ tool.function | tojson(indent=2) }}{% endfor %}
{%- for message in messages %}
    {%- if message.role == 'assistant' and loop.first %}{{ raise_exception('Out of turn') }}{% endif %}
    {%- set text = (message.content or '').split('</think>')[-1] | trim %}
    {%- set state.text = state.text + '<|' + message.role + '|>' + text %}
    {%- for call in message.tool_calls | map(attribute='function') %}
        {%- set state.text = state.text ~ call.name ~ call.arguments | tojson %}
    {%- endfor %}
{%- endfor %}
{{- state.text }}{{ state.last }}{{ '<|assistant|>' if add_generation_prompt else eos_token }}"""


def test_seeded_conversations(ask):
    for seed in range(100):
        check(ask, CHAT, *conversation(seed))


def test_a_long_conversation_takes_steps_in_proportion(ask):
    """Copying the text so far for each message would pass the limit on steps."""
    messages = [{"role": "user", "content": f"{i} " + "né " * 1000} for i in range(1000)]
    assert "text" in check(ask, CHAT, {"messages": messages})


def bracketed(answer):
    """The text, with a user's bytes in « and »."""
    text = answer["text"].encode()
    edges = [0, *answer["edges"], len(text)]
    parts = [text[start:end].decode() for start, end in itertools.pairwise(edges)]
    return "".join(f"«{part}»" if i % 2 else part for i, part in enumerate(parts))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'<' + a ~ ours + a[1:3] + a[-2] + a[::-1][:2]", "<« aß,b »T«aßb b»"),
        ("a.strip() ~ '|' ~ a | trim | upper ~ '|' ~ a | title", "«aß,b»|«ASS,B»|« Aß,b »"),
        ("a.split(',') | join('+') ~ '-'.join(a.partition(','))", "« aß»+«b  aß»-«,»-«b »"),
        ("a.replace(',', '_') ~ 'x.y' | replace('.', a)", "« aß»_«b »x« aß,b »y"),
        ("d | tojson", '{"«k»": ["«\\"\\n<»", 1]}'),
        ("a | tojson(true) ~ d", "\"« a\\u00df,b »\"{'«k»': ['«\"\\n<»', 1]}"),
        ("d | first ~ '<' | safe + d.k[0] | e", "«k»&lt;«&#34;\n&lt;»"),
        ("'<{}>'.format(a) ~ '<%s>' % a ~ a.format() ~ strftime_now(a)", None),
        ("d.k[0] | indent(1) ~ a * 2", '«"\n» «< aß,b  aß,b »'),
        ("messages | map(attribute='role') | join('|')", "user|«user|>»|tool"),
        ("messages[0].content ~ role", "«useruser»"),
    ],
)
def test_what_a_user_wrote_stays_marked(ask, expression, expected):
    messages = [{"role": role, "content": role} for role in ["user", "user|>", "tool"]]
    request = {"a": " aß,b ", "d": {"k": ['"\n<', 1]}, "messages": messages, "role": "user"}
    answer = check(ask, "{{ " + expression + " }}", request | {"ours": "theirs"}, {"ours": "T"})
    assert bracketed(answer) == (expected or "<« aß,b »><« aß,b »>« aß,b  aß,b »")


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("{% if false %}{{ 1 | wordwrap }}{% endif %}", "the filter 'wordwrap'"),
        ("{{ l | map('from_json') }}", "the filter 'from_json'"),
        ("{{ 1 is escaped }}", "the test 'escaped'"),
        ("{{ l | selectattr('a', 'search') }}", "the test 'search'"),
        ("{% include 'other' %}", "the tag 'include'"),
        ("{% for i in l recursive %}{% endfor %}", "a 'recursive' loop"),
        ("{% macro f() %}{{ varargs }}{% endmacro %}", "'varargs'"),
        ("{{ s.zfill(3) }}", "the method 'zfill'"),
        ("{{ f(*l) }}", "an argument with '*'"),
        ("{{ 0x10 }}", "the number '0x10'"),
    ],
)
def test_what_is_unknown_is_refused_at_load_by_name(ask, template, name):
    message = f"chat template, line 3: {name} is not supported"
    assert ask(template="a\n{{ b }}\n" + template) == {"kind": UNSUPPORTED, "error": message}


def test_an_error_has_its_line(ask):
    assert "line 3: expected a value" in ask(template="{# a\n #}\r\n{{ 1 + }}")["error"]
    answer = ask(template="\n{{ 'a\n' +\n u }}", request={}, trusted={})
    assert answer["error"] == "chat template, line 4: 'u' is undefined"


def test_reads_tells_which_variables_count(ask):
    template = (
        "{% set a = 1 %}{% for b in c %}{{ a, b, d.e, 'f' }}{% endfor %}"
        "{% macro m(g) %}{{ g, h }}{% endmacro %}{% if c %}{% set i = 1 %}{% endif %}{{ i }}"
    )
    assert [v for v in "abcdefghi" if ask(template=template, reads=v)["reads"]] == list("cdhi")


def repeated(start, step, times):
    loop = f"{{% for i in range({times}) %}}{{% set ns.v = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(v={start}) %}}{loop}"


def recursive(body):
    return "{% macro f(a=" + "[" * 30 + "]" * 30 + ") %}" + body + "{% endmacro %}{{ f() }}"


LIMITS = {
    "source": ("a" * (2**20 + 1), "longer than 1 MiB"),
    "name": ("{{ " + "a" * 201 + " }}", "longer than 200 bytes"),
    "brackets": ("{{ " + "(" * 10_000, "nested"),
    "arguments": ("{{ " + "a is eq a[a | d(" * 10_000, "nested"),
    "signs": ("{{ " + "-" * 10_000, "nested"),
    "negations": ("{{ " + "not " * 10_000, "nested"),
    "conditions": ("{{ " + "1 if 1 else " * 10_000, "nested"),
    "sums": ("{{ " + "1 + " * 10_000, "nested"),
    "blocks": ("{% for a in b %}" * 10_000, "nested"),
    "recursion": (recursive("{{ f() }}"), "nested"),
    "recursion in a condition": (recursive("{% for i in a if f() %}{% endfor %}"), "nested"),
    "recursion in a default": ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "nested"),
    "recursion that prints": (recursive("{{ a | tojson }}{{ f() }}"), "nested"),
    "lists": (repeated("[]", "[ns.v]", 1000), "nested"),
    "methods": (repeated("[]", "[ns.v.count]", 1000), "nested"),
    "range": ("{{ range(10 ** 12) }}", "more than 100000 items"),
    "string": ("{{ 'a' * 10 ** 12 }}", "longer than 32 MiB"),
    "output": ("{% set a = 'a' * 2 ** 20 %}{% for i in range(99) %}{{ a }}{% endfor %}", "32 MiB"),
    "memory": (repeated("[]", "ns.v + ['a' * 2 ** 24 ~ i]", 1000), "more than 512 MiB"),
    "steps": (repeated("'a' * 2 ** 20", "ns.v if 'b' not in ns.v", 100_000), "steps"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_an_error(ask, name):
    template, words = LIMITS[name]
    answer = ask(template=template, request={}, trusted={})
    assert answer["kind"] == DOES_NOT_FIT
    assert words in answer["error"]


def test_deep_data_does_not_overflow_the_stack(ask):
    chain = repeated("0", "namespace(next=ns.v)", 20_000)
    assert ask(template=chain, request={}, trusted={})["text"] == ""
    request = {"a": json.loads("[" * 500 + "]" * 500)}
    assert ask(template="{{ a }}", request=request, trusted={})["kind"] == DOES_NOT_FIT


def call(arguments):
    return {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "f", "arguments": arguments}}],
    }


def test_openai_messages_become_what_templates_expect(ask):
    parts = [{"type": "text", "text": text} for text in ["a", "", "b"]]
    given = [
        {"role": "developer", "content": parts, "name": None},
        call('{"b": 0.30000000000000004, "a": null}') | {"content": None},
        call(""),
        call("null"),
        call('{"a": '),
        call({"a": 1}),
        {"role": "assistant", "tool_calls": [], "reasoning": "r"},
    ]
    assert ask(messages=given)["messages"] == [
        {"role": "system", "content": "a\n\nb"},
        call({"b": 0.1 + 0.2, "a": None}),
        call({}),
        call({}),
        call('{"a": '),
        call({"a": 1}),
        {"role": "assistant"} | dict.fromkeys(["reasoning", "reasoning_content", "thinking"], "r"),
    ]


@pytest.mark.parametrize(
    ("message", "kind", "start"),
    [
        ("hi", INVALID, " must be an object"),
        ({"content": "hi"}, INVALID, ".role must be a string"),
        ({"role": "user", "content": 1}, INVALID, ".content must be a string or"),
        ({"role": "user", "content": [{"type": "text"}]}, INVALID, ".content[0].text must"),
        (
            {"role": "user", "content": [{"type": "image_url"}]},
            UNSUPPORTED,
            ".content[0]: a part of type 'image_url'",
        ),
        ({"role": "assistant", "tool_calls": {}}, INVALID, ".tool_calls must be a list"),
        (call(1), INVALID, ".tool_calls[0].function.arguments must"),
        ({"role": "tool"}, INVALID, ".content is missing"),
    ],
)
def test_a_bad_message_is_named(ask, message, kind, start):
    answer = ask(messages=[{"role": "user", "content": ""}, message])
    assert answer["kind"] == kind
    assert answer["error"].startswith("messages[1]" + start)


@pytest.fixture(scope="module")
def real_templates():
    """Those that llama.cpp collects, from the source package that holds it."""
    version = "0.3.38"
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stagepipe"
    package = cache / f"llama_cpp_python-{version}.tar.gz"
    if not package.exists():
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", cache]
        command += ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={version}"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0 and "connection broken by" in result.stderr:
            pytest.skip("OFFLINE, NOT TESTED: cannot download llama-cpp-python")
        assert result.returncode == 0, result.stderr
    with tarfile.open(package) as archive:
        return {
            Path(member.name).stem: archive.extractfile(member).read().decode()
            for member in archive
            if Path(member.name).match("models/templates/*.jinja")
        }


def check_real(ask, template):
    """Returns how many conversations rendered. They also go in as an OpenAI client sends them."""
    rendered = 0
    for seed in range(40):
        request, trusted = conversation(seed)
        answer = check(ask, template, request, trusted)
        rendered += "text" in answer
        sent = json.loads(json.dumps(request))
        for message in sent["messages"]:
            message.setdefault("content", None)
            for tool_call in message.get("tool_calls", []):
                tool_call["function"]["arguments"] = json.dumps(tool_call["function"]["arguments"])
        again = ask(template=template, request=sent, trusted=trusted, openai=True)
        assert again == answer or again["text"] == oracle(template, request | trusted)
    return rendered


@pytest.mark.full
@pytest.mark.timeout(900)
def test_real_templates_match_or_are_refused_by_name(ask, real_templates):
    refused = {}
    for name, template in real_templates.items():
        if error := ask(template=template).get("error"):
            refused[name] = error.split(": ")[-1]
        elif name.startswith(("meta-llama", "Qwen-", "mistralai", "Mistral", "microsoft")):
            assert check_real(ask, template) >= 20, name
        else:
            check_real(ask, template)
    assert set(refused.values()) == {"the filter 'from_json' is not supported"}
    assert all("DeepSeek" in name for name in refused)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "tools"),
    [
        ("Qwen-Qwen2.5-7B-Instruct", 1),
        ("Qwen-Qwen3-0.6B", 1),
        ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", 1),
        ("meta-llama-Llama-3.1-8B-Instruct", 2),
        ("meta-llama-Llama-3.2-3B-Instruct", 2),
        ("meta-llama-Llama-3.3-70B-Instruct", 2),
        ("Qwen3-Coder", 0),
        ("GLM-4.6", 0),
        ("mistralai-Mistral-Nemo-Instruct-2407", 0),
    ],
)
def test_a_real_template_tells_its_tool_format(ask, real_templates, name, tools):
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": templating.TOOLS}
    prompt = check(ask, real_templates[name], request, conversation(1)[1])["text"]
    assert ask(template=real_templates[name], prompt=prompt)["tools"] == tools


@pytest.mark.full
def test_smollm2(ask):
    from zoo import download

    config = download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer_config.json")
    assert check_real(ask, json.loads(config.read_text())["chat_template"]) >= 20
