"""What harden's report says in words, in the order of its page.

`lead` is the top of the page, which `costs`, `scores` and `decisions` have sentences for. Then
come `caveats`, the details of the `outcome`, and the `method`.
"""
