"""Which URLs are a cloud's, and get its credentials. These tests connect to nothing."""

import httpx
import pytest

from leakgauge import LeakgaugeError
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.upstream.clouds import cloud_of, shown_address
from leakgauge_models.runtimes.upstream.clouds.azure import scope_for
from leakgauge_models.runtimes.upstream.clouds.sagemaker import region_in
from leakgauge_models.runtimes.upstream.dialects import dialect_of
from servers.clouds import FRONTS

AWS = "runtime.sagemaker.eu-west-1.amazonaws.com"
AZURE = "clinic.westeurope.inference.ml.azure.com"
GOOGLE = "europe-west4-aiplatform.googleapis.com"


def gets_credentials(url, headers=(), **options):
    cloud = cloud_of(url, ModelOptions(**options))
    return cloud is not None and cloud.sends_credentials(httpx.URL(url), dict(headers))


def dialect(url, **options):
    options = ModelOptions(**options)
    return dialect_of(url, options, cloud_of(url, options))


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("sagemaker", AWS),
        ("sagemaker", AWS.upper() + ":443"),
        ("sagemaker", "vpce-0a1-x2.runtime.sagemaker.us-east-1.vpce.amazonaws.com"),
        ("azure", AZURE),
        ("azure", "clinic.usgovvirginia.inference.ml.azure.us"),
        ("vertex", GOOGLE),
        ("vertex", "aiplatform.eu.rep.googleapis.com"),
        ("vertex", "4966625964059525120.europe-west4-123456789012.prediction.vertexai.goog"),
    ],
)
def test_a_clouds_own_url_needs_no_option(name, host):
    url = f"https://{host}{FRONTS[name].route}"
    assert dialect(url).name == name
    assert gets_credentials(url)
    assert shown_address(f"{url}?code=hush", ModelOptions()).endswith(FRONTS[name].route)
    assert not gets_credentials(url, cloud_credentials=False)
    with pytest.raises(LeakgaugeError, match="only over TLS"):
        gets_credentials(url.replace("https", "http"))


def test_the_region_is_read_from_each_host_that_botocore_lists():
    from botocore.session import Session

    session = Session()
    resolver = session._get_internal_component("endpoint_resolver")
    regions = [
        region
        for partition in ("aws", "aws-cn", "aws-us-gov")
        for region in session.get_available_regions("sagemaker-runtime", partition)
    ]
    assert len(regions) > 20
    for region in regions:
        assert (
            region_in(resolver.construct_endpoint("runtime.sagemaker", region)["hostname"])
            == region
        )
    assert region_in("runtime-fips.sagemaker.us-east-2.amazonaws.com") == "us-east-2"
    assert region_in("runtime.sagemaker.us-east-2.api.aws") == "us-east-2"


def test_a_token_is_for_the_azure_that_the_host_is_in():
    assert scope_for(AZURE) == "https://ml.azure.com/.default"
    assert scope_for("a.chinaeast2.inference.ml.azure.cn") == "https://ml.azure.cn/.default"


@pytest.mark.parametrize(
    "host",
    [
        "models.example",
        *(f"{host}.example" for host in (AWS, AZURE, GOOGLE)),
        *(f"{host}@models.example" for host in (AWS, AZURE, GOOGLE)),
        *(f"models.example/{host}" for host in (AWS, AZURE, GOOGLE)),
        f"my{AWS}",
        "runtime.sagemaker.s3.amazonaws.com",
        "runtime.sagemaker.s3-us-west-2.amazonaws.com",
        "a1.execute-api.eu-west-1.amazonaws.com",
        "clinic.westeurope.cloudapp.azure.com",
        "clinic.westeurope.inference-ml.azure.com",
        "europe-west4-aiplatform.storage.googleapis.com",
        "1.europe-west4-1.prediction.vertexai.google",
    ],
)
def test_a_like_host_or_path_gets_no_credentials(host):
    for front in FRONTS.values():
        assert not gets_credentials(f"https://{host}{front.route}")


@pytest.mark.parametrize("path", ["/endpoints/a/invocations", "/serving-endpoints/a/invocations"])
def test_sagemakers_path_on_another_host_is_still_mlflows(path):
    assert dialect(f"https://models.example{path}").name == "mlflow"


def test_a_users_own_credential_is_used_in_place_of_the_librarys():
    url = f"https://{AZURE}/score"
    for header in ("authorization", "api-key"):
        assert not gets_credentials(url, {header: "mine"})
    assert not gets_credentials(f"https://{GOOGLE}{FRONTS['vertex'].route}?key=mine")
    assert gets_credentials(url, {"azureml-model-deployment": "blue"})
    with pytest.raises(LeakgaugeError, match="not both"):
        gets_credentials(url, {"authorization": "mine"}, cloud_credentials=True)


def test_stated_paths_hold_on_a_cloud_too():
    found = dialect(f"https://{AZURE}/score", request="data", response="result")
    assert (found.name, found.request, found.response) == ("plain", ("data",), ("result",))


def test_a_gateway_gets_credentials_only_when_asked_and_over_tls():
    url = "https://gateway.example/team/score"
    assert dialect(url, cloud="Azure").prefix == "/team"
    assert not gets_credentials(url, cloud="azure")
    assert gets_credentials(url, cloud="azure", cloud_credentials=True)
    with pytest.raises(LeakgaugeError, match="only over TLS"):
        gets_credentials(url.replace("https", "http"), cloud="azure", cloud_credentials=True)
    with pytest.raises(LeakgaugeError, match="Add --model-option cloud=NAME"):
        gets_credentials(url, cloud_credentials=True)
    with pytest.raises(LeakgaugeError, match="cloud=sagemaker, azure or vertex"):
        dialect(url)


def test_a_wrong_path_on_a_cloud_is_told_the_right_one():
    with pytest.raises(LeakgaugeError, match="does not end in /endpoints/NAME/invocations"):
        dialect(f"https://{AWS}/endpoints/a/async-invocations")
