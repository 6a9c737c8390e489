"""The options that `audit` makes of its arguments, without the audit."""

from unittest.mock import patch

import leakgauge


def audit_options(**arguments):
    with patch("leakgauge.audits.api.run_audit", lambda options: options):
        return leakgauge.audit(**arguments)
