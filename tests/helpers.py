"""Exact models, and shortcuts that many tests share."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np

from leakgauge_models.common.token_files import find_token
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, open_runtime, runtime_of
from leakgauge_models.tasks import Gradients, ModelSpec

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


class Linear:
    """Two classes. Class 0's logit leads by w·x + b, worked out a row at a time, so exactly."""

    fingerprint = "linear"
    endpoints = ("score", "label", "gradient")

    def __init__(self, weights, bias=0.0, low=(0.0,), high=(1.0,)):
        self.weights = np.asarray(weights, float)
        self.bias = bias
        self.spec = ModelSpec(shape=self.weights.shape, classes=("a", "b"), low=low, high=high)
        self.rows_seen = 0

    def margins(self, inputs):
        return (inputs * self.weights).reshape(len(inputs), -1).sum(axis=1) + self.bias

    def predict(self, inputs):
        self.rows_seen += len(inputs)
        return np.stack([self.margins(inputs), np.zeros(len(inputs))], axis=1)

    def gradients(self, inputs, labels, of_confidence):
        signs = np.where(labels == 0, 1.0, -1.0)
        gradient = np.multiply.outer(-signs, self.weights)
        loss = np.logaddexp(0, -signs * self.margins(inputs))
        return Gradients(self.predict(inputs), loss, gradient.astype(np.float32))


def records(x, y=None):
    y = np.zeros(len(x), int) if y is None else np.asarray(y)
    return Dataset(np.asarray(x, np.float32), y, np.arange(len(x)).astype(str), ("a", "b"))


def opened(source, sample=None, **options):
    checked = ModelOptions.checked(options)
    load = open_runtime if isinstance(source, str | os.PathLike) else runtime_of
    return ModelAdapter(load(source, checked), checked, sample)


def command(program, *arguments, check=True, **options):
    done = subprocess.run(
        [BIN / program, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=10) as reply:
        return reply.read().decode()


def scrape(metrics_url):
    """The metrics as the service's own user sees them."""
    token = find_token(metrics_url.split("/")[2])
    return fetch(metrics_url, authorization=f"Bearer {token}")


def counter(metrics_url, name, **labels):
    """Summed over the series that have these labels."""
    lines = re.findall(rf"^{name}{{(.*)}} (\S+)$", scrape(metrics_url), re.MULTILINE)
    wanted = [f'{key}="{value}"' for key, value in labels.items()]
    return sum(float(value) for found, value in lines if all(each in found for each in wanted))


def strict_json(path):
    def refuse(constant):
        raise AssertionError(f"{constant} in {path}")

    return json.loads(Path(path).read_text(), parse_constant=refuse)
