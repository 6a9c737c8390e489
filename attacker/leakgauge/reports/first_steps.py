"""The first steps that an officer is given on more than one kind of page."""

HOLD = "Hold the release. If the model is in use, suspend it or let only trusted people query it."
WEIGH = "Limit who may query the model, until you have weighed the harm to these people."
READ_ON = (
    "Before you sign, read on: most kinds of attack were not tested. Require a new audit when the "
    "model or its data changes."
)
