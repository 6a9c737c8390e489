"""Google Vertex AI's endpoints, on shared and on dedicated hosts."""

import re
from collections.abc import Mapping

from leakgauge_models.common.errors import optional_module
from leakgauge_models.runtimes.upstream.clouds.base import Cloud
from leakgauge_models.runtimes.upstream.clouds.signing import Request, Signature, Signer

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_TOO_LARGE = re.compile(rb"size \([0-9]+ bytes\) exceeds|size exceeds the limit|size too large")


class VertexAi(Cloud):
    name = "vertex"
    title = "Vertex AI"
    hosts = re.compile(
        r"([a-z0-9-]+-)?aiplatform(\.mtls)?\.googleapis\.com"
        r"|aiplatform\.[a-z0-9-]+\.rep\.googleapis\.com"
        r"|[a-z0-9-]+\.[a-z0-9-]+\.prediction\.vertexai\.goog"
    )
    route = re.compile(
        r"/v1(beta1)?/projects/[\w.:-]+/locations/[\w-]+/endpoints/[\w-]+"
        r"(:|%3[Aa])(predict|rawPredict)(?=/?$)"
    )
    usual_route = "/v1/projects/PROJECT/locations/REGION/endpoints/ID:predict"
    max_body_bytes = 1_500_000
    deployment_header = "x-vertex-ai-deployed-model-id"
    how_to_choose_deployment = (
        "Give one model all of the endpoint's traffic, or deploy each to an endpoint of its own."
    )
    how_to_sign_in = (
        "Sign in with `gcloud auth application-default login`, or name a file of credentials in "
        "GOOGLE_APPLICATION_CREDENTIALS."
    )
    permission = "aiplatform.endpoints.predict"

    def signer(self, host: str) -> Signer:
        library = optional_module("google.auth", self.name)
        transport = optional_module("google.auth.transport.requests", self.name).Request()
        credentials, _ = library.default(scopes=[_SCOPE])
        credentials.refresh(transport)

        def sign(request: Request) -> Signature:
            if not credentials.valid:  # which it stops being some minutes before it expires
                credentials.refresh(transport)
            headers: dict[str, str] = {}
            credentials.apply(headers)  # the token, and any project whose quota is to be used
            return Signature(headers, (credentials.token,))

        return sign

    def usual_status(self, status: int, headers: Mapping[str, str], body: bytes) -> int:
        if status == 400 and _TOO_LARGE.search(body):
            return 413
        return status
