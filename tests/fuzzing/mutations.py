"""Turns valid inputs into odd ones: wrong in type, cut, garbled, or blown up in size."""

import copy
import json

MAX_BYTES = 4 * 2**20
_ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 2**31, 2**63, -(2**63) - 1, 10**400, 0.5, 1e308, -1e39),
    *(float("nan"), float("inf"), "", " ", "0", "1e999", "nan", "\0", "\ud800", "\ufdfa" * 50),
    *("BYTES", "BF16", "BOOL", "UINT8", "FP16", "INT64", "predict", "2024-13-45", "../.."),
    *([], {}, [[]], [{}], [None], [[[0]]], {"": {}}, [1, "a", None], [[1], [1, 2]], [2**40] * 3),
]
_ODD_BYTES = [
    b",",
    b"\n",
    b"\r",
    b'"',
    b"[",
    b"{",
    b"\\",
    b"\0",
    b"\xff",
    b"9",
    b" ",
    b"\xef\xbb\xbf",
]
_ODD_KEYS = [
    *("parameters", "outputs", "classification", "binary_data_size", "binary_data_output", "id"),
    *("inputs", "columns", "stream", "stop", "seed", "label", "classes", "0", "*", ""),
]
_PATH_PARTS = [*".[]*$", "[]", "[*]", "0", "1", "-1", "²", "٣", "9" * 30, "9" * 5000, " ", "\0"]
_PATH_PARTS += ["predictions", "scores", "label", "data", "rows"]


def mutated_json(document, random):
    """The document as a body, with a few changes to its structure and now and then to its bytes."""
    holder = [copy.deepcopy(document)]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        parent, key = random.choice([*_places(holder)])
        _change(parent, key, random, may_remove=parent is not holder)
    if random.random() < 0.03:
        parent, key = random.choice([*_places(holder)])
        parent[key] = _blown_up(parent[key], random)
    body = json.dumps(holder[0]).encode()
    return mutated_bytes(body, random) if random.random() < 0.15 else body


def mutated_bytes(body, random):
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randrange(len(body) + 1)
        end = min(len(body), start + random.choice([0, 1, 1, 4, 20]))
        part = random.choice(
            [b"", random.choice(_ODD_BYTES), random.randbytes(1), body[start:end] * 2]
        )
        if part and random.random() < 0.04:
            part *= random.choice([1000, (MAX_BYTES - 2000) // len(part)])
        body = body[:start] + part + body[end:]
    return body


def odd_path(random):
    return "".join(
        random.choice(_PATH_PARTS) + random.choice(["", "."]) for _ in range(random.randrange(6))
    )


def _places(node):
    """Each value in a document, as its parent and its key there."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def _change(parent, key, random, may_remove):
    odd, choice = copy.deepcopy(random.choice(_ODD_VALUES)), random.random()
    if choice < 0.15 and may_remove:
        del parent[key]
    elif choice < 0.25:
        parent[key] = [parent[key]]
    elif choice < 0.4 and isinstance(parent[key], dict):
        parent[key][random.choice(_ODD_KEYS)] = odd
    elif choice < 0.4 and isinstance(parent[key], list):
        parent[key] += copy.deepcopy(parent[key][:1]) or [odd]
    else:
        parent[key] = odd


def _blown_up(value, random):
    """Many copies of a value, about as many as the largest body holds; or the value nested deep."""
    count = random.choice([4096, 4097, MAX_BYTES // (len(json.dumps(value)) + 12)])
    form = random.choice(["list", "object", "text", "nested"])
    if form == "list":
        return [value] * count
    if form == "object":
        return dict.fromkeys(map(str, range(count)), value)
    if form == "text":
        return "a " * count
    for _ in range(random.choice([30, 70, 190, 300])):
        value = [value]
    return value
