"""Made-up accounts for the clouds' real libraries, and a server that gives out their tokens.

Left alone, those libraries read this machine's credentials, and call metadata addresses and login
hosts. So any test that may reach one of them must run inside `made_up_accounts`.
"""

import json
import os
import socket
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from urllib.parse import parse_qs, urlsplit

import pytest

from leakgauge_proto.calls import is_loopback_host
from servers.scripted import Handler, scripted

REGION = "eu-west-1"
_CLOUD_VARIABLES = "AWS_", "BOTO_", "AZURE_", "IDENTITY_", "MSI_", "IMDS_", "GOOGLE_", "GCE_"
_LOOKUPS = "getaddrinfo", "gethostbyname", "gethostbyname_ex"


class Accounts:
    """Issues credentials, and knows which of them are still good. Every secret has "hush" in it."""

    def __init__(self, patch, folder):
        self.patch = patch
        self.folder = folder
        self.url = ""  # of the token server
        self.lifetime = 3600  # seconds
        self.is_refusing = False
        self.issued = 0
        self.tokens = {}  # with the resource that each is for
        self.aws_keys = {}  # the secret key and the session token, by the key's id

    def new_token(self, resource):
        self.issued += 1
        token = f"hush-token-{self.issued}"
        self.tokens[token] = resource
        return token

    def new_aws_key(self):
        self.issued += 1
        key = f"MADEUP{self.issued}", f"hush/key+{self.issued}", f"hush/session={self.issued}"
        self.aws_keys[key[0]] = key[1:]
        return key

    def end_all(self):
        self.tokens.clear()
        self.aws_keys.clear()

    def write_aws_profile(self):
        key, secret, session = self.new_aws_key()
        (self.folder / "aws").write_text(
            f"[default]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
            f"aws_session_token={session}\n"
        )

    def sign_in(self, cloud):
        """Sets the environment that a job in that cloud has, with the token server in it."""
        if cloud == "sagemaker":
            self.patch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{self.url}/aws")
        elif cloud == "azure":
            self.patch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
        else:
            account = {
                "type": "service_account",
                "project_id": "clinic",
                "client_email": "auditor@clinic.invalid",
                "private_key": _private_key(),
                "token_uri": f"{self.url}/google",
            }
            (self.folder / "google.json").write_text(json.dumps(account))
            self.patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(self.folder / "google.json"))

    def answer(self, path):
        if path == "/aws":
            names = "AccessKeyId", "SecretAccessKey", "Token"
            end = datetime.now(UTC) + timedelta(seconds=self.lifetime)
            return dict(zip(names, self.new_aws_key(), strict=True), Expiration=end.isoformat())
        if path == "/google":
            return {"access_token": self.new_token("google"), "expires_in": self.lifetime}
        (resource,) = parse_qs(urlsplit(path).query)["resource"]
        end = int(time.time()) + self.lifetime
        return {"access_token": self.new_token(resource), "expires_on": end, "resource": resource}


class TokenHandler(Handler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        accounts = self.server.answer
        if accounts.is_refusing:
            return self.reply({"error": "invalid_grant", "message": "hush-assertion is bad"}, 400)
        return self.reply(accounts.answer(self.path), content_type="application/json")

    def do_POST(self):
        self.do_GET()


@contextmanager
def made_up_accounts(folder):
    """Yields Accounts, with nobody signed in, and with every other source of credentials off."""
    with pytest.MonkeyPatch.context() as patch, _only_loopback(patch):
        accounts = Accounts(patch, folder)
        with scripted(accounts, handler=TokenHandler) as server:
            accounts.url = server.base
            _hide_the_machine(patch, folder, server.base)
            yield accounts


def _hide_the_machine(patch, folder, token_server):
    for name in list(os.environ):
        if name.startswith(_CLOUD_VARIABLES) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    environment = {
        "HOME": folder,
        "CLOUDSDK_CONFIG": folder,
        "BOTO_CONFIG": folder / "none",
        "AWS_CONFIG_FILE": folder / "none",
        "AWS_SHARED_CREDENTIALS_FILE": folder / "aws",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": REGION,
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "IDENTITY_ENDPOINT": f"{token_server}/azure",
        "IDENTITY_HEADER": "hush-identity",
        "NO_GCE_CHECK": "true",
    }
    for name, value in environment.items():
        patch.setenv(name, str(value))
    # An older release does not know the names in AZURE_TOKEN_CREDENTIALS, and tries every source.
    pytest.importorskip("azure.identity", minversion="1.24")
    # NO_GCE_CHECK is read only when this module is first imported.
    patch.setattr("google.auth.compute_engine._metadata.is_on_gce", lambda request: False)


@contextmanager
def _only_loopback(patch):
    """Stops any connection or name lookup beyond loopback, and fails even if that was caught."""
    attempts = []

    def guarded(call, host_of):
        def checked(*arguments, **more):
            host = host_of(*arguments, **more)
            if isinstance(host, bytes):
                host = host.decode()
            if host is not None and not is_loopback_host(host):
                attempts.append(host)
                raise OSError(f"a test tried to reach {host}")
            return call(*arguments, **more)

        return checked

    def peer(_, address):
        return address[0] if isinstance(address, tuple) else None  # a path is a local socket's

    for name in ("connect", "connect_ex"):
        patch.setattr(socket.socket, name, guarded(getattr(socket.socket, name), peer))
    for name in _LOOKUPS:
        patch.setattr(socket, name, guarded(getattr(socket, name), lambda host, *_, **__: host))
    try:
        yield
    finally:
        assert not attempts, f"a test tried to reach {attempts}"


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()
