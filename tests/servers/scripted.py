"""A JSON server on loopback whose answers a test decides."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from scipy.special import softmax

WEIGHTS = np.array([[2.0, -1, 0], [-1, 2, 0.5], [0.5, 0, -2]])
CLASSES = ("cat", "dog", "eel")


def scores(rows, weights=WEIGHTS):
    return softmax(np.array(rows, float) @ weights, axis=1)


def write_records(path, count=60, seed=0):
    """Writes a table whose labels the model gets right, and gives its inputs."""
    x = np.random.default_rng(seed).integers(-64, 64, (count, 3)) / 32
    labels = np.array(CLASSES)[scores(x).argmax(axis=1)]
    lines = [f"{seed}-{n:04},{a},{b},{c},{labels[n]}" for n, (a, b, c) in enumerate(x)]
    path.write_text("\n".join(["id,a,b,c,label", *lines]))
    return x


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        if self.server.owner and self.path == "/v1/models":
            return self.reply({"data": [{"id": "m", "owned_by": self.server.owner}]})
        return self.reply({}, 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers, body))
        with suppress(OSError):
            if (document := self.server.answer(self, body)) is not None:
                self.reply(document)

    def reply(self, document, status=200, **headers):
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def hang_up(self):
        self.close_connection = True

    def log_message(self, *_):
        pass


def predictions(request, body):
    """Answers as TensorFlow Serving does, and counts the rows."""
    rows = body.get("instances") or body["inputs"]
    request.server.answered += len(rows)
    answers = scores(rows, request.server.weights).tolist()
    return {"predictions" if "instances" in body else "outputs": answers}


@contextmanager
def scripted(answer=predictions, tls=None, owner=None, handler=Handler):
    """Yields a server. `answer(request, body)` gives a document, or replies by itself.

    With an `owner`, it lists one model of that owner's at /v1/models.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.seen, server.answered, server.weights = answer, [], 0, WEIGHTS
        server.owner = owner
        server.base = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.url = f"{server.base}/v1/models/m:predict"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
