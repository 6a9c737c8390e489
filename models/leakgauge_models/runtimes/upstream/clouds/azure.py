"""Azure Machine Learning's online endpoints."""

import re
import time
from collections.abc import Mapping

from leakgauge_models.common.errors import optional_module
from leakgauge_models.runtimes.upstream.clouds.base import Cloud
from leakgauge_models.runtimes.upstream.clouds.signing import Request, Signature, Signer, bearer

_HOSTS = re.compile(r"[a-z0-9-]+\.[a-z0-9]+\.inference\.(?P<resource>ml\.azure\.(com|us|cn))")
# The Azure CLI gives its old token until five minutes before that expires, so ask only after then.
_RENEW_SECONDS = 240


class AzureMl(Cloud):
    name = "azure"
    title = "Azure ML"
    hosts = _HOSTS
    route = re.compile(r"/score(?=/?$)")
    usual_route = "/score"
    max_body_bytes = 1_500_000
    deployment_header = "azureml-model-deployment"
    how_to_choose_deployment = (
        "Choose one deployment at a time, with --header 'azureml-model-deployment: NAME'."
    )
    how_to_sign_in = (
        "If the endpoint takes a key, give that as its API key (LEAKGAUGE_API_KEY, or a proxy's "
        "upstream.key). If it takes Microsoft Entra tokens, sign in with `az login`."
    )
    permission = "Microsoft.MachineLearningServices/workspaces/onlineEndpoints/score/action"

    def signer(self, host: str) -> Signer:
        credential = optional_module("azure.identity", self.name).DefaultAzureCredential()
        scope = scope_for(host)
        # It is kept here, since the library would start the Azure CLI again for each request.
        token = credential.get_token(scope)

        def sign(request: Request) -> Signature:
            nonlocal token
            if token.expires_on - time.time() < _RENEW_SECONDS:
                token = credential.get_token(scope)
            return bearer(token.token)

        return sign

    def usual_status(self, status: int, headers: Mapping[str, str], body: bytes) -> int:
        if status == 408:  # the model took longer than the deployment allows
            return 504
        if status == 424:
            container_status = headers.get("ms-azureml-model-error-statuscode", "")
            if re.fullmatch("[0-9]{3}", container_status):
                return self.status_for_container(int(container_status))
            return 500
        return status


def scope_for(host: str) -> str:
    """Returns what a token must be for, which differs in Azure Government and in China."""
    found = _HOSTS.fullmatch(host)
    return f"https://{found['resource'] if found else 'ml.azure.com'}/.default"
