"""The rules that raise an alarm about a client, or block it.

A client can see that it is blocked. So a block is the only thing it can see that depends on the
training set, and noise makes that differentially private.
"""

from leakgauge_service.monitor.design import Design
from leakgauge_service.monitor.rules import Monitor
