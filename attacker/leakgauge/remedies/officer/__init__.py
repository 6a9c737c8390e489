"""The summary with which harden's page opens, for a privacy officer who is new to this field.

`sheet` puts it together, from what the two audits show of any kind of model: the `leakage`, the
`caveats`, the `decision` that follows, and the `identity` of each model. `training` and `quality`
say what was changed and what that cost. adapters/officer.py does that for a language model.
"""
