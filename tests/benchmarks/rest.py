"""The HTTP front against MLServer's REST side. One caller sends both the same ready-made JSON."""

import json
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection

import numpy as np

from benchmarks.ratios import fastest, show, take_turns
from benchmarks.serving import mlserver, rows_a_second
from benchmarks.subject import KEY, members_and_others, trained_target, watched_service
from e2e.processes import free_port

BATCH, GOAL = 64, 1
HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}


def request(rows, shape):
    tensor = {"name": "x", "datatype": "FP32", "shape": shape, "data": rows.ravel().tolist()}
    return json.dumps({"inputs": [tensor], "outputs": [{"name": "predict_proba"}]}).encode()


def post(connection, body):
    connection.request("POST", "/v2/models/mlp/infer", body, HEADERS)
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    return reply.read()


def speed(address, bodies):
    """On a new connection, since MLServer closes one that waits out the others' turns."""
    return rows_a_second(partial(post, HTTPConnection(address)), bodies, BATCH)


def rest(folder, options):
    images = members_and_others(target := trained_target(folder))[1].inputs(slice(4608))
    parts, ours = np.split(images, len(images) // BATCH), f"127.0.0.1:{free_port()}"
    with ExitStack() as stack:
        stack.enter_context(watched_service(target, folder / "rest", "--http", ours))
        sides = {"leakgauge": (ours, [request(each, each.shape) for each in parts])}
        flat = [request(each, [BATCH, each[0].size]) for each in parts]
        for workers in (0, 1):
            at = stack.enter_context(mlserver(target, folder / f"rest{workers}", workers))
            sides[f"MLServer ({workers} workers)"] = at["http"], flat
        first, *others = (
            json.loads(post(HTTPConnection(address), bodies[0]))["outputs"][0]["data"]
            for address, bodies in sides.values()
        )
        np.testing.assert_allclose(others, [first] * 2, atol=1e-4)
        timed = {name: partial(speed, *side) for name, side in sides.items()}
        speeds = take_turns(timed, options.repeats)
        show(f"REST at batch {BATCH}", "rows a second", speeds, fastest(speeds, [*sides][1:]), GOAL)
