"""Scripted upstreams whose replies have further fields, and a client of their proxy."""

import json
import re
import tomllib
import uuid

import numpy as np

from servers.scripted import CLASSES, scores

PLAIN = {"request": "rows", "response": "result.p"}
# With so few digits, a row's scores are the same in a batch of any size.
ROWS = ((np.random.default_rng(1).normal(0, 32, (40, 3)).round() + 0.5) / 32).tolist()
LABEL_ONLY = {"label_only": True}


class Proxy:
    """A proxy before a scripted upstream, and a client of each."""

    def __init__(self, running, server, path, client):
        self.running, self.server, self._path, self._client = running, server, path, client
        self.notes = "\n".join(running.core.upstream_notes)

    def post(self, body, **options):
        return self._client.post(self.running.http_url + self._path, json=body, **options)

    def ask(self, rows):
        reply = self.post({"rows": rows})
        assert reply.is_success, reply.text
        return reply.json()

    def direct(self, body):
        return self._client.post(self.server.base + self._path, json=body).json()

    def assert_equal_replies(self, body):
        """Compares them as text, in which 1, 1.0 and true differ, and NaN equals itself."""
        ours, theirs = self.post(body).json(), self.direct(body)
        assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


def cells(row):
    return [row[name] for name in "abc"] if isinstance(row, dict) else row


def reasons(row):
    tests = {"LOW_A": row[0] < 0, "HIGH_B": row[1] > 1, "R12": row[2] * 8 % 1 < 0.5}
    return [code for code, applies in tests.items() if applies]


def decision(p):
    return "approve" if p[0] > 0.8 else "refer" if p[0] > 0.3 else "decline"


def upstream(of_row=lambda row, p: {}, of_reply=lambda shares: {}):
    """An endpoint with these further fields for each row, and for the whole reply."""

    def answer(request, body):
        rows = [cells(row) for row in body["rows"]]
        shares = scores(rows)
        pairs = zip(rows, shares.tolist(), strict=True)
        result = [{"p": p, "label": CLASSES[np.argmax(p)]} | of_row(row, p) for row, p in pairs]
        return {"result": result} | of_reply(shares)

    return answer


LENDER = upstream(
    lambda row, p: {"decision": decision(p), "reasons": reasons(row), "confidence": max(p)},
    lambda shares: {"meta": {"version": "1.4", "request_id": str(uuid.uuid4())}},
)


def pasted(notes):
    return tomllib.loads(re.search("pass_fields = .*", notes)[0])["pass_fields"]


def column(reply, key):
    return [row.get(key) for row in reply["result"]]
