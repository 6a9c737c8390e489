"""Stand-ins on loopback for SageMaker, Azure ML and Vertex AI, after their public descriptions.

Each is the cloud's front, which checks credentials and wraps errors, around a container.
"""

import hashlib
import hmac
import io
import json
import re
from contextlib import contextmanager
from itertools import cycle
from urllib.parse import parse_qsl, quote

import numpy as np
import pandas as pd

from servers.cloud_accounts import REGION
from servers.scripted import Handler, scripted

JSON, CSV = "application/json", "text/csv"


class ContainerError(Exception):
    """Its argument is the container's status."""


# Containers. Each makes a function from a request's headers and body to a document, or CSV text.


def xgboost_container(predict, is_old=False):
    """SageMaker's built-in one. It takes CSV with no header, and an old one always answers so."""

    def run(headers, body):
        if headers["content-type"] != CSV:
            raise ContainerError(415)
        lines = body.decode().strip().split("\n")
        rows = [[float(cell or "nan") for cell in line.split(",")] for line in lines]
        answers = predict(np.array(rows)).tolist()
        if is_old:
            return ",".join(map(str, answers))
        if headers["accept"] == JSON:
            return {"predictions": [{"score": answer} for answer in answers]}
        return "".join(f"{answer}\n" for answer in answers)

    return run


def sklearn_container(predict):
    """SageMaker's, with its default handlers. A single row of CSV becomes a vector, and fails."""

    def run(headers, body):
        if headers["content-type"] == CSV:
            rows = np.genfromtxt(io.BytesIO(body), delimiter=",")
        else:
            rows = np.array(json.loads(body))
        return predict(rows.astype(np.float32)).tolist()

    return run


def mlflow_container(predict):
    def run(headers, body):
        if headers["content-type"] == CSV:
            frame = pd.read_csv(io.BytesIO(body))
        else:
            frame = _frame(**json.loads(body)["dataframe_split"])
        return {"predictions": predict(frame).tolist()}

    return run


def azure_container(predict):
    """What Azure ML puts around an MLflow model. It answers with a bare list."""

    def run(headers, body):
        rows = json.loads(body)["input_data"]
        if isinstance(rows, list):
            return predict(np.array(rows, float)).tolist()
        return predict(_frame(rows["data"], rows["columns"], rows["index"])).tolist()

    return run


def prebuilt_container(predict):
    """Vertex AI's, for scikit-learn and XGBoost."""
    return lambda headers, body: {
        "predictions": predict(np.array(json.loads(body)["instances"], float)).tolist()
    }


def automl_container(predict, classes=None, text_columns=()):
    """Vertex AI's AutoML, trained from CSV, so that it takes every cell as a string."""

    def run(headers, body):
        rows = json.loads(body)["instances"]
        if not all(isinstance(cell, str | None) for row in rows for cell in row.values()):
            raise ContainerError(400)
        frame = _frame(rows)
        frame = frame.astype({name: float for name in frame if name not in text_columns})
        answers = predict(frame).tolist()
        if classes is None:
            made = [{"lower_bound": y - 1, "value": y, "upper_bound": y + 1} for y in answers]
        else:  # in an order of its own
            made = [{"classes": [*classes][::-1], "scores": row[::-1]} for row in answers]
        return {"predictions": made}

    return run


def _frame(data, columns=None, index=None):
    frame = pd.DataFrame(data, index, columns)
    return frame.where(frame.notna(), np.nan)


class Front(Handler):
    """What the three clouds do alike. The server's `before` may answer in the cloud's place."""

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        server.seen.append((self.path, self.headers, body))
        if server.before(self):
            return None
        if not self.is_allowed(body):
            return self.refuse_caller()
        if self.path.partition("?")[0] != server.route:
            return self.reply({}, 404)
        if len(body) > server.max_bytes:
            return self.refuse_size(len(body))
        try:
            answer = server.answer(self.headers, body)
        except ContainerError as error:
            return self.wrap_error(error.args[0], "Unsupported")
        except Exception as error:
            return self.wrap_error(500, f"{error} in {body.decode()}")
        server.answered += 1
        return self.give(answer, self.headers.get(self.choosing_header) or next(server.traffic))

    def has_token_for(self, resource):
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.server.accounts.tokens.get(token) == resource


class SageMakerFront(Front):
    route = "/endpoints/sagemaker-xgboost-2026-03-01-09-30/invocations"
    max_bytes = 4 * 2**20
    choosing_header = "X-Amzn-SageMaker-Target-Variant"

    def is_allowed(self, body):
        """Works out Signature Version 4 from its specification, without botocore."""
        found = re.fullmatch(
            r"AWS4-HMAC-SHA256 Credential=(\w+)/\S+, SignedHeaders=(\S+), Signature=(\w+)",
            self.headers.get("authorization", ""),
        )
        self.fault = "ExpiredTokenException" if found else "MissingAuthenticationTokenException"
        if not found or found[1] not in self.server.accounts.aws_keys:
            return False
        self.fault = "InvalidSignatureException"
        secret, session = self.server.accounts.aws_keys[found[1]]
        names = found[2].split(";")
        needed = {"host", *(name for name in map(str.lower, self.headers) if "x-amz" in name)}
        if self.headers["x-amz-security-token"] != session or not needed <= set(names):
            return False
        path, _, query = self.path.partition("?")
        pairs = sorted((quote(key, ""), quote(value, "")) for key, value in parse_qsl(query))
        canonical = [
            "POST",
            quote(path),
            "&".join(map("=".join, pairs)),
            "".join(f"{name}:{self.headers[name]}\n" for name in names),
            found[2],
            hashlib.sha256(body).hexdigest(),
        ]
        moment = self.headers["x-amz-date"]
        scope = [moment[:8], self.server.region, "sagemaker", "aws4_request"]
        hashed = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{secret}".encode()
        for text in [*scope, "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), hashed])]:
            key = hmac.digest(key, text.encode(), "sha256")
        return key.hex() == found[3]

    def fail(self, status, kind, **fields):
        self.reply(fields, status, x_amzn_errortype=f"{kind}:coral")

    def refuse_caller(self):
        # The real service also repeats the headers that it expected to be signed.
        self.fail(403, self.fault, message=f"Bad: {self.headers['x-amz-security-token']}")

    def refuse_size(self, size):
        self.fail(400, "ValidationError", Message="Request 1 has oversize body.")

    def throttle(self):
        self.fail(400, "ThrottlingException", message=None)

    def wrap_error(self, status, words):
        self.fail(424, "ModelError", OriginalMessage=words, OriginalStatusCode=status)

    def give(self, answer, name):
        is_csv = isinstance(answer, str)
        self.reply(
            answer.encode() if is_csv else answer,
            content_type=f"{CSV}; charset=utf-8" if is_csv else JSON,
            x_amzn_invoked_production_variant=name,
        )


class AzureFront(Front):
    route = "/score"
    max_bytes = 1_572_864
    choosing_header = "azureml-model-deployment"

    def is_allowed(self, body):
        return self.has_token_for("https://ml.azure.com")

    def refuse_caller(self):
        self.reply(f"Bad {self.headers['authorization']}".encode(), 401)

    def refuse_size(self, size):
        self.reply(b"Payload Too Large", 413)

    def throttle(self):
        self.reply(b"Too many pending requests", 429)

    def wrap_error(self, status, words):
        self.reply({"message": words}, 424, ms_azureml_model_error_statuscode=status)

    def give(self, answer, name):
        self.reply(answer, content_type=JSON, azureml_model_deployment=name)


class VertexFront(Front):
    route = "/v1/projects/clinic/locations/europe-west4/endpoints/4966625964059525120:predict"
    max_bytes = 1_572_864
    choosing_header = "none"

    def is_allowed(self, body):
        return self.has_token_for("google")

    def fail(self, status, kind, words):
        self.reply({"error": {"code": status, "message": words, "status": kind}}, status)

    def refuse_caller(self):
        self.fail(401, "UNAUTHENTICATED", f"Bad {self.headers['authorization']}")

    def refuse_size(self, size):
        limit = f"{self.server.max_bytes / 2**20:.3f}MB"
        self.fail(400, "FAILED_PRECONDITION", f"The request size ({size} bytes) exceeds {limit}.")

    def throttle(self):
        self.fail(429, "RESOURCE_EXHAUSTED", "Quota exceeded.")

    def wrap_error(self, status, words):
        self.fail(400, "FAILED_PRECONDITION", words)

    def give(self, answer, name):
        if self.path.endswith(":rawPredict"):
            self.reply(answer, content_type=JSON, x_vertex_ai_deployed_model_id=name)
        else:
            self.reply(answer | {"deployedModelId": name, "modelVersionId": "1"}, content_type=JSON)


FRONTS = {"sagemaker": SageMakerFront, "azure": AzureFront, "vertex": VertexFront}


@contextmanager
def stand_in(cloud, container, accounts, tls=None):
    """Yields a server, whose `options` send it the credentials of `accounts`."""
    front = FRONTS[cloud]
    with scripted(container, tls, handler=front) as server:
        server.accounts = accounts
        server.region = REGION
        server.route = front.route
        server.url = server.base + front.route
        server.max_bytes = front.max_bytes
        server.traffic = cycle(["blue"])
        server.before = lambda request: False
        server.options = {"cloud": cloud, "cloud_credentials": True}
        yield server
