"""Amazon SageMaker's real-time and serverless endpoints."""

import os
import re
from collections.abc import Mapping

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.errors import optional_module
from leakgauge_models.runtimes.upstream.clouds.base import Cloud
from leakgauge_models.runtimes.upstream.clouds.signing import Request, Signature, Signer

# Customers choose many names under amazonaws.com, such as runtime.sagemaker.s3.amazonaws.com for a
# bucket. So each part is spelt out.
_HOSTS = re.compile(
    r"(vpce-[a-z0-9-]+\.)?"
    r"(runtime\.sagemaker|runtime-fips\.sagemaker|runtime\.sagemaker-fips)"
    r"\.(?P<region>([a-z]{2}|eusc)(-[a-z]+){1,2}-[0-9]+)"
    r"\.((vpce\.)?amazonaws\.(com|com\.cn|eu)|api\.aws|api\.amazonwebservices\.(com\.cn|eu))"
)
_THROTTLED = "Throttling", "ThrottlingException", "TooManyRequestsException"
_CONTAINER_STATUS = re.compile(rb'"OriginalStatusCode"\s*:\s*([0-9]{1,3})\b')


class SageMaker(Cloud):
    name = "sagemaker"
    title = "SageMaker"
    hosts = _HOSTS
    route = re.compile(r"/endpoints/[A-Za-z0-9-]+/invocations(?=/?$)")
    usual_route = "/endpoints/NAME/invocations"
    max_body_bytes = 4_000_000  # a serverless endpoint's. A URL does not show which kind it is
    deployment_header = "x-amzn-invoked-production-variant"
    how_to_choose_deployment = (
        "Choose one variant at a time, with --header 'X-Amzn-SageMaker-Target-Variant: NAME'."
    )
    how_to_sign_in = (
        "Sign in as for the AWS CLI, such as with `aws sso login` and AWS_PROFILE. "
        "`aws sts get-caller-identity` shows whether that worked."
    )
    permission = "sagemaker:InvokeEndpoint"

    def signer(self, host: str) -> Signer:
        session = optional_module("botocore.session", self.name).Session()
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError

        region = (
            region_in(host) or os.environ.get("AWS_REGION") or session.get_config_variable("region")
        )
        if not region:
            raise LeakgaugeError(
                "A request to SageMaker is signed for a region, and this host names none. "
                "Set AWS_REGION."
            )
        credentials = session.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        credentials.get_frozen_credentials()  # a role or a single sign-on can fail only here

        def sign(request: Request) -> Signature:
            current = credentials.get_frozen_credentials()
            covered = {
                name: value
                for name, value in request.headers.items()
                if name in ("host", "content-type") or name.startswith("x-amz")
            }
            signed = AWSRequest(request.method, request.url, covered, request.body)
            SigV4Auth(current, "sagemaker", region).add_auth(signed)
            return Signature(dict(signed.headers), tuple(filter(None, current)))

        return sign

    def usual_status(self, status: int, headers: Mapping[str, str], body: bytes) -> int:
        error_type = headers.get("x-amzn-errortype", "").partition(":")[0]
        if error_type in _THROTTLED:
            return 429
        if error_type.startswith("ExpiredToken"):
            return 401
        if status == 424:
            found = _CONTAINER_STATUS.search(body)
            container_status = int(found[1]) if found else 500
            if container_status == 0:  # the container did not answer in time
                return 504
            return self.status_for_container(container_status)
        if status == 400 and b"oversize body" in body:
            return 413
        if status == 400 and b"not found" in body:
            return 404
        return status


def region_in(host: str) -> str | None:
    """Returns the region that one of SageMaker's own hosts names."""
    found = _HOSTS.fullmatch(host.partition(":")[0])
    return found["region"] if found else None
