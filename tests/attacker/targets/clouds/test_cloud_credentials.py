"""The clouds' real libraries, with made-up accounts. `attack` checks each score that it gets."""

import logging
import re
import ssl
import sys
from contextlib import closing

import pytest

from leakgauge import LeakgaugeError
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.upstream.clouds import CLOUDS, cloud_of
from leakgauge_models.runtimes.upstream.http_client import HttpClient
from servers.clouds import FRONTS, stand_in
from servers.real import certificate

each_cloud = pytest.mark.parametrize("cloud", FRONTS)


def sent(server, header="authorization"):
    return [headers[header] for _, headers, _ in server.seen]


@each_cloud
def test_a_clouds_own_host_is_signed_in_to_with_no_option(
    cloud, deploy, attack, accounts, tmp_path, monkeypatch
):
    files = certificate(tmp_path, "server")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*files)
    server = deploy(cloud, tls=tls)
    monkeypatch.setattr(CLOUDS[cloud], "hosts", re.compile(r"127\.0\.0\.1"))
    assert attack(f"{server.url}?b=1%202&a=x", ca_certificate=files[0]).cost.queries == 60
    assert accounts.issued == 1


@each_cloud
def test_another_host_is_sent_none(cloud, deploy, attack, accounts):
    server = deploy(cloud)
    with pytest.raises(LeakgaugeError, match=r"were not sent.*cloud_credentials=true"):
        attack(server.url, {"cloud": cloud})
    assert (sent(server), accounts.issued) == ([None], 0)


def test_an_azure_key_needs_no_library(deploy, attack, accounts, monkeypatch):
    server = deploy("azure")
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    key = accounts.new_token("https://ml.azure.com")
    assert attack(server.url, {"cloud": "azure"}, api_key=key).cost.queries == 60


def test_a_tunnel_is_signed_for_the_host_and_region_in_its_header(deploy, attack):
    server = deploy("sagemaker")
    server.region = "ap-south-1"
    with pytest.raises(LeakgaugeError, match="SageMaker refused your credentials"):
        attack(server.url, server.options)
    host = {"Host": "runtime.sagemaker.ap-south-1.amazonaws.com"}
    assert attack(server.url, server.options, headers=host).cost.queries == 60


def test_a_request_for_a_stream_is_signed_too(deploy):
    server = deploy("sagemaker", lambda headers, body: {"text": "hello"})
    cloud = cloud_of(server.url, ModelOptions(**server.options))
    with closing(HttpClient(server.url, Credentials(), cloud)) as client:
        assert b"".join(client.post_for_stream(client.path, b"{}", {}, 20)) == b'{"text": "hello"}'


def test_a_gateway_needs_a_region(deploy, attack, monkeypatch):
    server = deploy("sagemaker")
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(LeakgaugeError, match="Set AWS_REGION"):
        attack(server.url, server.options)


@each_cloud
def test_credentials_near_their_end_are_renewed_for_each_try(
    cloud, deploy, attack, accounts, waits
):
    server = deploy(cloud)
    accounts.lifetime = 100

    def throttle_once(request):
        if server.answered == 1 and not waits:
            request.throttle()
            return True
        return False

    server.before = throttle_once
    assert attack(server.url, server.options).cost.queries == 60
    proofs = sent(server, "x-amz-security-token" if cloud == "sagemaker" else "authorization")
    assert len(waits) == 1
    assert len(set(proofs)) == len(proofs) >= 4


@each_cloud
def test_credentials_that_end_early_are_replaced(cloud, deploy, attack, accounts):
    server = deploy(cloud)
    if cloud == "sagemaker":
        accounts.write_aws_profile()  # a file does not say when its keys expire

    def end_them_once(request):
        if server.answered == 1 and accounts.issued == 1:
            accounts.end_all()
            if cloud == "sagemaker":
                accounts.write_aws_profile()

    server.before = end_them_once
    cost = attack(server.url, server.options).cost
    assert (cost.queries, cost.requests, accounts.issued) == (60, len(server.seen), 2)


def test_a_token_server_that_is_away_for_a_while_is_waited_for(deploy, attack, accounts, waits):
    server = deploy("vertex")
    accounts.lifetime = 100
    usual_answer = accounts.answer
    accounts.answer = lambda path: {} if server.answered and not waits else usual_answer(path)
    assert attack(server.url, server.options).cost.queries == 60
    assert len(waits) == 1


@pytest.mark.parametrize(
    ("cloud", "advice"),
    [("sagemaker", "aws sso login"), ("azure", "az login"), ("vertex", "gcloud auth")],
)
def test_missing_credentials_are_named_before_any_request(cloud, advice, attack, accounts):
    with stand_in(cloud, None, accounts) as server:
        with pytest.raises(LeakgaugeError, match=f"Cannot get credentials.*{advice}"):
            attack(server.url, server.options)
        assert not server.seen


@pytest.mark.parametrize(
    ("cloud", "module"),
    [("sagemaker", "botocore.session"), ("azure", "azure.identity"), ("vertex", "google.auth")],
)
def test_a_missing_extra_is_named(cloud, module, deploy, attack, monkeypatch):
    server = deploy(cloud)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(LeakgaugeError, match=rf"pip install '\.\[{cloud}\]'"):
        attack(server.url, server.options)


@each_cloud
def test_no_message_or_log_has_a_secret(cloud, deploy, attack, accounts, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    server = deploy(cloud)
    server.before = lambda request: accounts.end_all()
    with pytest.raises(LeakgaugeError, match=re.escape(CLOUDS[cloud].permission)) as refused:
        attack(server.url, server.options)
    assert len(server.seen) == 2
    shown = str(refused.value)
    if cloud != "sagemaker":  # botocore would spend seconds on trying again
        accounts.is_refusing = True
        with pytest.raises(LeakgaugeError, match="Cannot get credentials") as unsigned:
            attack(server.url, server.options)
        shown += str(unsigned.value)
    assert "hush" not in shown + caplog.text + "".join(capfd.readouterr())


@each_cloud
@pytest.mark.parametrize("is_same_server", [True, False])
def test_credentials_follow_no_redirect(cloud, is_same_server, deploy, attack):
    server, other = deploy(cloud), deploy(cloud)
    location = f"{server.base}/moved" if is_same_server else other.url

    def redirect(request):
        request.reply(b"", 307, location=location)
        return True

    server.before = redirect
    with pytest.raises(LeakgaugeError, match="which is not followed"):
        attack(server.url, server.options)
    assert (len(server.seen), other.seen) == (1, [])
