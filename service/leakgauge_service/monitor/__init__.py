"""Rules that flag or block a client. It can see the training set only through the noisy block."""

from leakgauge_service.monitor.design import Design
from leakgauge_service.monitor.rules import Monitor
