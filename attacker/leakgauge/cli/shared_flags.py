"""The flags that several of the client's commands have."""

from pathlib import Path

from leakgauge_models.cli import shared_flags as both_programs
from leakgauge_models.cli.flags import Flag

OUT = Flag("out", Path, "DIR", "The folder to write the report to.", is_required=True)

# Training reference models.

WHAT_REFERENCES_ARE = (
    "Reference models, also called shadow models, are trained like the model under test, each on "
    "a known part of the records. They show how a model answers for a record that it was "
    "trained on, and for one that it was not."
)
OWN_TRAINING = (
    Flag(
        "like",
        str,
        "MODEL",
        "Train clones of this scikit-learn, XGBoost, LightGBM or CatBoost model: a file or "
        "module:function.",
    ),
    Flag(
        "trainer",
        str,
        "MODULE:FUNCTION",
        "Train with your own function, which takes (x, y) and returns a model.",
    ),
)
AUXILIARY = Flag(
    "auxiliary",
    str,
    "DATA",
    "Further records of the same kind, which are not being tested. A few methods need them.",
)
WORKERS = Flag(
    "workers",
    int,
    "N",
    "Train this many models at once. Default: one for each core, or for each GPU.",
    minimum=1,
)
CLUSTER = Flag("cluster", str, "ADDRESS", "Train on the workers of this Dask scheduler.")

# Querying.

BUDGET = Flag(
    "budget",
    str,
    "QUERIES",
    "Never send more queries than this in all. For a language model it can count tokens instead, "
    "as in 50000tokens.",
)
PRICES = (
    Flag("price", float, "AMOUNT", "The price of 1,000 queries, to report the cost in money."),
    Flag("token_price", float, "AMOUNT", "The price of a million tokens, for a language model."),
)

# Reaching an endpoint.

CLIENT = Flag(
    "client",
    str,
    "NAME",
    "The name under which a leakgauge service counts your queries, where it has no keys.",
)
API_KEY = Flag(
    "api_key",
    str,
    "KEY",
    "Your key, which is sent as a bearer token.",
    variable="LEAKGAUGE_API_KEY",
)
GATEWAY = (
    both_programs.HEADERS,
    *both_programs.TLS,
    Flag("client_certificate", Path, "FILE", "Connect with TLS, and show this certificate."),
    Flag("client_key", Path, "FILE", "That certificate's key, if it is in another file."),
)
ACCESS = (CLIENT, API_KEY, both_programs.OPERATOR_KEY, *GATEWAY)
