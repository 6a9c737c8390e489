"""Score against MLServer and a bare grpcio server. One caller sends ready-made messages."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import grpc
import numpy as np
from sklearn.neural_network import MLPClassifier

from benchmarks.ratios import fastest, show, take_turns
from benchmarks.subject import KEY, members_and_others, trained_target, watched_service
from e2e.processes import eventually, own_channel, started
from leakgauge_models.networks.network import Network
from leakgauge_proto import calls, inference
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.channels import bearer
from leakgauge_proto.tensors import decode, encode
from owners import layers_of
from servers import real

SECONDS, INFER = 2, f"/{inference.SERVICE}/ModelInfer"
GOALS = {1: 1, 64: 2, 512: 2}


@contextmanager
def mlserver(target, folder, workers):
    """The same weights in scikit-learn, with MLServer's own logging and metrics off."""
    model = MLPClassifier((128,))
    model.partial_fit(np.zeros((10, 784), np.float32), range(10), classes=range(10))
    layers = layers_of(Network.load(target / "model.safetensors"))
    model.coefs_, model.intercepts_ = map(list, zip(*layers, strict=True))
    folder.mkdir()
    with real.mlserver(model, folder, "mlp", parallel_workers=workers, metrics_endpoint=None) as at:
        yield at


def score_request(rows):
    return wire.ScoreRequest(inputs=encode(rows)).SerializeToString()


def infer_request(rows, raw):
    request = inference.message("ModelInferRequest")(model_name="mlp")
    contents = request.raw_input_contents if raw else None
    inference.add_tensor(request.inputs, contents, "x", rows.reshape(len(rows), -1))
    request.outputs.add(name="predict_proba")
    return request.SerializeToString()


def rows_a_second(call, messages, batch):
    started_at, endless, rows = time.perf_counter(), cycle(messages), 0
    while (seconds := time.perf_counter() - started_at) < SECONDS:
        call(next(endless))
        rows += batch
    return rows / seconds


def _require_same_model(ours, theirs, rows):
    def answered():
        with suppress(grpc.RpcError):
            return theirs(infer_request(rows, raw=True))

    reply = inference.message("ModelInferResponse").FromString(eventually(answered))
    (peer,) = inference.read_tensors(reply.outputs, reply.raw_output_contents).values()
    said = wire.ScoreResponse.FromString(ours(score_request(rows))).probabilities
    np.testing.assert_allclose(decode(said, wire.DTYPE_FLOAT32, ""), peer, atol=1e-4)


def scorer(stack, service):
    """Starts a service, and gives its Score call."""
    _, address, _ = stack.enter_context(service)
    channel = own_channel(address)
    return partial(channel.unary_unary(f"/{calls.SERVICE}/Score"), metadata=bearer(KEY))


def serving(folder, options):
    # An honest client's: more than the monitor remembers, so that none is settled as a repeat.
    images = members_and_others(target := trained_target(folder))[1].inputs(slice(4608))
    with ExitStack() as stack:
        ours = scorer(stack, watched_service(target, folder / "serving"))
        script = Path(__file__).with_name("bare_server.py")
        bare = stack.enter_context(started(sys.executable, script, stdin=subprocess.PIPE))
        ceiling = own_channel(f"127.0.0.1:{int(bare.stdout.readline())}").unary_unary("/bare/Score")
        sides = {"leakgauge": (ours, score_request), "bare grpcio": (ceiling, score_request)}
        for workers in (0, 1):
            at = stack.enter_context(mlserver(target, folder / f"mlserver{workers}", workers))
            call = own_channel(at["grpc"]).unary_unary(INFER)
            _require_same_model(ours, call, images[:8])
            for form in ("raw", "typed"):
                name = f"MLServer ({workers} workers, {form})"
                sides[name] = call, partial(infer_request, raw=form == "raw")
        for batch, goal in GOALS.items():
            if options.only and options.only != str(batch):
                continue
            parts = np.split(images, len(images) // batch)
            timed = {
                name: partial(rows_a_second, call, [*map(message_of, parts)], batch)
                for name, (call, message_of) in sides.items()
            }
            speeds = take_turns(timed, options.repeats)
            peer = fastest(speeds, [name for name in speeds if "MLServer" in name])
            show(f"Score at batch {batch}", "rows a second", speeds, peer, goal)
            show("  its ceiling", "rows a second", speeds, "bare grpcio")
