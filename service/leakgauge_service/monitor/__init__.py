"""Rules that flag a client. They only observe: no reply depends on them."""

from leakgauge_service.monitor.rules import Monitor
