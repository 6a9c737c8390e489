"""What harden's report says to the engineer, in the order of its page.

`lead` comes first, which `costs`, `scores` and `decisions` have sentences for. Then
come `caveats`, the details of the `outcome`, and the `method`.
"""
