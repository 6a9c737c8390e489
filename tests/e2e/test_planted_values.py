"""Every command, with default settings, on data in which one patient is easy to recognise.

She has a distinctive id, word and number, and is the only one with her diagnosis. None of those may
be in a file that is for sharing, in what a command prints, or in what the service says. Any other
file must be private, so it does not matter in what form that holds them.

There is one exception. A served model's list of classes names her diagnosis, since that is what its
answers mean: whoever may query the model learns its classes. It may be in no other part of a reply.
"""

import base64
import os
import re
import signal
import struct
from contextlib import contextmanager

import grpc
import httpx
import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from e2e.processes import own_channel, started
from helpers import BIN, fetch
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub
from owners import noisy_table, saved
from privacy import SHAREABLE, mode, open_to_others, umask

pytestmark = pytest.mark.long

ID, WORD, NUMBER, DIAGNOSIS = "patient-zq7731", "xylophonist", 7654.25, "kuru-type-q"
TABLE = "--label diagnosis --id patient"
FILES = f"--members data/train.csv --non-members data/test.csv {TABLE}"
TARGET = "out/target --rate-limit 1000/second"
STUDY = """\
data = "all.csv"
table = { label = "diagnosis", id = "patient" }
pairs = 2

[models.small]
arch = "mlp"

[[experiments]]
title = "Everyone"
targets = "small"
metrics = ["auc", "first-alarm"]
"""


def planted_in(content):
    """The planted values that these bytes hold, as text or as a binary float."""
    forms = {text: [text.encode()] for text in (ID, WORD, DIAGNOSIS)}
    forms[NUMBER] = [b"7654.2", b"7,654.2", struct.pack("<d", NUMBER), struct.pack("<f", NUMBER)]
    return [value for value, each in forms.items() if any(form in content for form in each)]


def write_data(folder):
    table = noisy_table(240, 3)
    table["diagnosis"] = np.where(table.pop("label"), "ill", "well")
    table["job"] = np.array(["baker", "nurse", "clerk"])[table.index % 3]
    table["patient"] = [f"patient-{number}" for number in table.index]
    table.loc[0, ["patient", "job", "x1", "diagnosis"]] = ID, WORD, NUMBER, DIAGNOSIS
    members, others = table[:120], table[120:]
    folder.mkdir()
    for name, part in {"all": table, "train": members, "test": others}.items():
        part.to_csv(folder / f"{name}.csv", index=False)
    truth = table[["patient"]].assign(member=(table.index < 120).astype(int))
    truth.to_csv(folder / "truth.csv", index=False, header=["id", "member"])
    (folder / "study.toml").write_text(STUDY)
    jobs = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    model = make_pipeline(
        make_column_transformer((jobs, ["job"]), remainder="passthrough"),
        RandomForestClassifier(5, random_state=0),
    )
    model.fit(members.drop(columns=["patient", "diagnosis"]), members["diagnosis"])
    saved(model, folder / "model.skops")


class Session:
    """An owner at her terminal. It keeps all that she is shown, and all that a client is sent."""

    def __init__(self, root):
        self.root, self.printed, self.replies = root, {}, {}
        self.home = root / "home"
        self.home.mkdir()
        own = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        self.options = {"cwd": root, "env": own | {"HOME": str(self.home)}}

    def run(self, line, may_fail_a_gate=False):
        program, *arguments = line.split()
        with started(BIN / program, *arguments, **self.options) as process:
            self.printed[line] = "".join(process.communicate())
        assert process.returncode in ((0, 3) if may_fail_a_gate else (0,)), self.printed[line]

    @contextmanager
    def serving(self, arguments):
        """Yields the address. As in the README, but for the ports, which must be free."""
        ports = "--listen 127.0.0.1:0 --metrics 127.0.0.1:0 --http 127.0.0.1:0"
        line = f"serve {arguments} {ports}"
        with started(BIN / "leakgauge-service", *line.split(), **self.options) as process:
            announced = [process.stdout.readline() for _ in range(3)]
            assert all(announced), process.stderr.read()
            address, metrics_url, http_url = (each.split()[-1] for each in announced)
            yield address
            self.replies[f"{arguments}: metrics"] = fetch(metrics_url).encode()
            for call, reply in (replies_to_a_stranger(address) | replies_over(http_url)).items():
                self.replies[f"{arguments}: {call}"] = reply
            self.run(f"leakgauge-service watch --once --metrics {metrics_url.split('/')[2]}")
            self.run(f"leakgauge-service blocks --target {address}")
            # SQLite's side files are there only while the service runs.
            assert open_to_others(self.root / "out") == []
            process.send_signal(signal.SIGTERM)
            self.printed[line] = "".join([*announced, *process.communicate()])


def her_record(**changes):
    cells = {"x0": 0.0, "x1": NUMBER, "x2": 0.0, "job": WORD} | changes
    columns = [
        wire.Column(name=name, texts=wire.Texts(values=[cell]))
        if isinstance(cell, str)
        else wire.Column(name=name, numbers=wire.Numbers(values=[cell]))
        for name, cell in cells.items()
    ]
    return wire.Table(columns=columns)


def replies_to_a_stranger(address):
    """The reply or the refusal of each call, without the model's list of classes."""
    requests = {
        "Describe": wire.DescribeRequest(),
        "Score": wire.ScoreRequest(table=her_record()),
        "Score, refused": wire.ScoreRequest(table=her_record(x0=WORD)),
        "Label": wire.LabelRequest(table=her_record()),
        "Exposure": wire.ExposureRequest(),
        "Blocks": wire.BlocksRequest(),
    }
    replies = {}
    with own_channel(address) as channel:
        for name, request in requests.items():
            call = getattr(PredictionServiceStub(channel), name.partition(",")[0])
            try:
                reply = call(request, timeout=60)
            except grpc.RpcError as refusal:
                assert name not in ("Describe", "Score", "Label"), refusal.details()
                replies[name] = f"{refusal.details()} {refusal.trailing_metadata()}".encode()
                continue
            if name == "Describe":
                assert DIAGNOSIS in reply.classes
                reply.ClearField("classes")
            replies[name] = reply.SerializeToString()
    return replies


def replies_over(http_url):
    """The same over HTTP. It asks for scores alone, since her label would be the model's answer."""
    model, replies = f"{http_url}/v2/models/m", {}
    for route in ("", "/config"):
        replies[f"GET {route}"] = httpx.get(model + route).content
    for name, record in {"infer": her_record(), "infer, refused": her_record(x0=WORD)}.items():
        inputs = [
            {"name": column.name, "shape": [1, 1]}
            | {"datatype": "BYTES" if column.texts.values else "FP64"}
            | {"data": [*column.texts.values, *column.numbers.values]}
            for column in record.columns
        ]
        asked = {"inputs": inputs, "outputs": [{"name": "predict_proba"}]}
        reply = httpx.post(f"{model}/infer", json=asked)
        assert reply.is_success or name != "infer", reply.text
        replies[name] = reply.content
    return replies


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with umask(0o022):
        own = Session(tmp_path_factory.mktemp("planted"))
        write_data(own.root / "data")
        own.run(f"leakgauge audit data/model.skops {FILES} --out out/audit")
        own.run(f"leakgauge harden data/model.skops {FILES} --out out/safer", may_fail_a_gate=True)
        own.run("leakgauge compare out/audit out/safer/before --out out/comparison")
        own.run("leakgauge study data/study.toml --out out/study")
        data = f"--data data/all.csv {TABLE}"
        own.run(f"leakgauge rank {data} --like data/model.skops --out out/refs")
        own.run(
            f"leakgauge-service train {data} --membership data/truth.csv --arch mlp "
            "--out out/target"
        )
        with own.serving(TARGET) as address:
            own.run(
                f"leakgauge traffic --target {address} --data data/test.csv --label diagnosis "
                "--queries 5"
            )
        with own.serving(f"data/model.skops --members data/train.csv {TABLE}") as address:
            own.run(
                f"leakgauge attack --target {address} --references out/refs --method lira "
                "--fpr 10% --out out/probe"
            )
        own.run("leakgauge report out/probe --truth data/truth.csv --out out/report")
        own.run("leakgauge-service log queries.sqlite")
    return own


def test_the_values_reach_the_private_files(session):
    out = session.root / "out"
    assert planted_in((out / "audit/risk.csv").read_bytes()) == [ID, DIAGNOSIS]
    assert planted_in((out / "report/flagged.csv").read_bytes()) == [ID]
    assert planted_in((out / "safer/before/risk.csv").read_bytes()) == [ID, DIAGNOSIS]


def test_no_shareable_file_has_them(session):
    files = [path for path in session.root.glob("out/**/*") if path.name in SHAREABLE]
    assert len(files) >= 13 and {mode(file) for file in files} == {0o644}
    assert {file: found for file in files if (found := planted_in(text_of(file)))} == {}


def text_of(file):
    """A file's bytes, with those of each picture that it embeds."""
    content = file.read_bytes()
    pictures = re.findall(rb";base64,([\w+/=]+)", content)
    return b"\n".join([content, *map(base64.b64decode, pictures)])


def test_every_other_file_is_private(session):
    written = [name for name in open_to_others(session.root) if not name.startswith("data")]
    # The libraries keep caches of their own in the home folder, such as matplotlib's of fonts.
    assert [name for name in written if not name.startswith("home")] == []
    at_home = (path for path in session.home.rglob("*") if path.is_file() and mode(path) & 0o077)
    assert [path for path in at_home if planted_in(path.read_bytes())] == []


def test_no_command_prints_them(session):
    printed = session.printed.items()
    assert {line: found for line, text in printed if (found := planted_in(text.encode()))} == {}


def test_no_reply_of_the_service_has_them(session):
    replies = session.replies.items()
    assert {call: found for call, reply in replies if (found := planted_in(reply))} == {}
