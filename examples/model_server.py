"""Serves model.skops over HTTP, to stand in for a model server of your own.

It answers as TensorFlow Serving does: {"instances": [ROW, ...]} gets {"predictions": [...]}, with
the probability of each class. Run diabetes.py first.
"""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import skops.io

HOST, PORT, ROUTE = "127.0.0.1", 8501, "/v1/models/diabetes:predict"
model = skops.io.load("model.skops", trusted=["sklearn.tree._tree.Tree"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            rows = pd.DataFrame(json.loads(body)["instances"])
            probabilities = pd.DataFrame(model.predict_proba(rows), columns=model.classes_)
        except (KeyError, ValueError):
            self.send_error(400, "Send each row as an object with the model's columns")
            return
        reply = json.dumps({"predictions": probabilities.to_dict("records")}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


with ThreadingHTTPServer((HOST, PORT), Handler) as server, suppress(KeyboardInterrupt):
    print(f"Listening at http://{HOST}:{PORT}{ROUTE}", flush=True)
    server.serve_forever()
