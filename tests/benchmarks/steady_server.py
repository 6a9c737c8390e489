"""Models that cost next to nothing, so that a benchmark measures the service before them."""

import sys
from http.server import ThreadingHTTPServer

import numpy as np

from servers.scripted import Handler

CLASSES = 1000
WEIGHTS = np.random.default_rng(0).normal(size=(2, CLASSES))


def many_classes():
    """A model whose replies are far larger than its requests."""
    return lambda rows: np.asarray(rows, float) @ WEIGHTS


def of_texts():
    """It has no context, so the monitor reads each text whole."""
    return lambda texts: [[0.25, 0.75]] * len(texts)


class Steady(Handler):
    def do_GET(self):
        self.reply({}, 404)

    def do_POST(self):
        """Answers rows that are lists of numbers, which it counts without parsing them."""
        body = self.rfile.read(int(self.headers["content-length"]))
        rows = body.partition(b"[[")[2].count(b"[") + 1
        self.reply({"predictions": [[0.25, 0.75]] * rows})


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Steady).serve_forever()
