"""Keys, headers and certificates reach the server that they are for, and nothing else."""

import base64
import ssl

import pytest

import leakgauge
from helpers import command
from leakgauge import LeakgaugeError
from leakgauge_proto.calls import without_secrets
from servers.real import certificate
from servers.scripted import predictions, scripted, write_records


def test_a_redirect_is_followed_only_on_the_same_server(attack):
    def answer(request, body):
        if request.path == "/moved":
            return predictions(request, body)
        return request.reply({}, 307, location=to)

    with scripted(answer) as server, scripted() as other:
        to = "/moved"
        assert attack(server.url).cost.queries == server.answered == 60
        for to in (f"{other.url}?token=hunter2", server.url):  # noqa: B007
            with pytest.raises(
                LeakgaugeError, match=r"redirects to http://127.*:predict, which is not"
            ):
                attack(server.url, api_key="a-secret")
        assert not other.seen


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (
            "https://me:p%40ss@Host:8443/v1/models/m:predict?sig=a#b",
            "https://host:8443/v1/models/m:predict",
        ),
        ("http://host/hooks/sk_9fK2mQ7xLp0aZ4/score", "http://host/hooks/***/score"),
        (
            "http://host/v2/models/resnet50finetuned2/infer",
            "http://host/v2/models/resnet50finetuned2/infer",
        ),
        (
            "http://host/k/xK3_9fQ2-Lm8Zp_4Tn7Vb/predict-sentiment",
            "http://host/k/***/predict-sentiment",
        ),
        ("http://host/qwertyuiopasdfghjklz/invocations", "http://host/***/invocations"),
        ("http://me:12/a?b@host/invocations", "the URL"),
        ("http://me:pa/ss@host/invocations", "the URL"),
        ("http://me:12/ss@host/invocations", "the URL"),
        ("http://me:12?ss@host/invocations", "the URL"),
        ("me:pass@host:80/m", "host:80/m"),
    ],
)
def test_an_address_is_shown_without_its_secrets(url, shown):
    assert without_secrets(url) == shown


def test_no_secret_reaches_a_file_or_a_message(tmp_path, monkeypatch):
    def answer(request, body):
        if is_rude:
            return request.reply(
                {"error": f"{request.path} {[*request.headers.values()][-4:]}"}, 403
            )
        return predictions(request, body)

    secrets = ["pass-hunter2", "t" * 1500, "9fK2mQ7xLp0aZ4", "from-the-environment"]
    monkeypatch.setenv("TEAM", secrets[3])
    for seed, name in enumerate(["members", "non_members"]):
        write_records(tmp_path / f"{name}.csv", 120, seed)
    files = {name: tmp_path / f"{name}.csv" for name in ("members", "non_members")}
    given = {"label": "label", "pairs": 0, "methods": ["loss"], "headers": ["X-Team: a ${TEAM}"]}
    with scripted(answer) as server:
        url = server.url.replace("//", f"//me:{secrets[0]}@").replace("/v1", f"/{secrets[2]}/v1")
        url, is_rude = f"{url}?token={secrets[1]}==", False
        said = leakgauge.audit(url, out=tmp_path / "out", **files, **given).text
        path, headers, _ = server.seen[-1]
        assert secrets[1] in path and headers["x-team"] == f"a {secrets[3]}"
        assert headers["authorization"] == f"Basic {base64.b64encode(b'me:pass-hunter2').decode()}"
        is_rude, flags = True, ["--header", "X-Team: $TEAM", "--method", "loss", "--label", "label"]
        more = "--data", files["members"], "--out", tmp_path / "out/run"
        said += command("leakgauge", "attack", "--target", url, *flags, *more, check=False).stderr
    assert (
        "gave 403" in said and f"{server.base}/***/v1" in (tmp_path / "out/index.html").read_text()
    )
    stored = b"".join(each.read_bytes() for each in tmp_path.glob("out/**/*") if each.is_file())
    assert not [each for each in secrets if each[:20].encode() in stored + said.encode()]


@pytest.mark.parametrize(
    ("header", "said"),
    [
        ("hunter2", "NAME: VALUE"),
        ("A: $NOT_SET_ANYWHERE", "NOT_SET_ANYWHERE, which is unset"),
        ("A: hunter2\r\nB: c", "printable ASCII"),
        ("Bearer hunter2: x", "header's name"),
        ("Content-Length: 1", "leakgauge's to set"),
    ],
)
def test_a_bad_header_is_refused_unrepeated(header, said):
    with pytest.raises(LeakgaugeError, match=said) as error:
        leakgauge.InferenceTarget("http://127.0.0.1:1/invocations", headers=[header])
    assert "hunter2" not in str(error.value)


def test_a_gateway_that_wants_a_certificate(attack, tmp_path):
    own, theirs = certificate(tmp_path, "client"), certificate(tmp_path, "server")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=own[0])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(*theirs)
    shown = {"client_certificate": own[0], "client_key": own[1]}
    with scripted(tls=tls) as server:
        assert (
            attack(server.url, ca_certificate=theirs[0], api_key="k" * 1500, **shown).cost.queries
            == 60
        )
        assert server.seen[0][1]["authorization"] == f"Bearer {'k' * 1500}"
        for url, access, said in [
            (server.url, shown, "CERTIFICATE_VERIFY_FAILED"),
            (server.url, shown | {"client_key": theirs[1]}, "Cannot read .*client.crt and"),
            (server.url.replace("https", "http"), shown, "Write https://"),
        ]:
            with pytest.raises(LeakgaugeError, match=said):
                attack(url, **access)


@pytest.mark.parametrize("start", ["", "htp://", "http:/"])
def test_a_mistyped_url_shows_no_password(tmp_path, start):
    write_records(data := tmp_path / "data.csv")
    url, given = (
        f"{start}me:hunter2@127.0.0.1:1/invocations",
        {"label": "label", "out": tmp_path / "o"},
    )
    for call in (
        lambda: leakgauge.audit(url, members=data, non_members=data, **given),
        lambda: leakgauge.attack(url, method="loss", data=data, **given),
    ):
        with pytest.raises(LeakgaugeError, match="127") as error:
            call()
        assert "hunter2" not in str(error.value)
