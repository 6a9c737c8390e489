"""The dashboard against Grafana's own schema, which Grafana publishes as TypeScript types."""

import json
import re
import subprocess

import pytest

from helpers import ROOT

PACKAGES = ROOT / ".venv/grafana-schema/node_modules"
pytestmark = pytest.mark.skipif(not PACKAGES.exists(), reason="needs `make grafana-schema`")
DASHBOARD = (ROOT / "deploy/grafana/dashboards/exposure.json").read_text()
# The dashboard's own type allows any options, so each panel is also checked as its sort of panel.
PANEL_SCHEMAS = {"text": "Text", "stat": "Stat", "bargauge": "BarGauge", "timeseries": "TimeSeries"}
PRELUDE = """
import type { Dashboard } from "@grafana/schema";
// In JSON, a member of an enum is its value.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
"""
# Each is a text in the dashboard, and what takes its place.
FAULTS = {
    "misspelt-key": ('"gridPos"', '"gridPosition"'),
    "missing-key": ('"schemaVersion": 39,', ""),
    "wrong-type": ('"min": 0', '"min": "0"'),
    "unknown-mode": ('"mode": "absolute"', '"mode": "total"'),
    "unknown-panel": ('"type": "stat"', '"type": "stats"'),
    "bad-option": ('"displayMode": "basic"', '"displayMode": "plain"'),
}


def as_typescript(text):
    """A program that compiles only if this dashboard fits the schema."""
    lines = [PRELUDE, f"const dashboard: Json<Dashboard> = {text};"]
    for number, panel in enumerate(json.loads(text)["panels"]):
        sort = panel["type"]
        module = f"{sort}/panelcfg/x/{PANEL_SCHEMAS.get(sort)}PanelCfg_types.gen"
        schema = f'import("@grafana/schema/dist/types/raw/composable/{module}.js").Options'
        # Partial, since Grafana fills in the options that a dashboard leaves out.
        options = json.dumps(panel.get("options", {}))
        lines.append(f"const options{number}: Partial<Json<{schema}>> = {options};")
    return "\n".join(lines)


def test_the_dashboard_fits_grafanas_schema_and_broken_ones_do_not(tmp_path):
    dashboards = {name: DASHBOARD.replace(*change, 1) for name, change in FAULTS.items()}
    for name, text in {"shipped": DASHBOARD, **dashboards}.items():
        (tmp_path / f"{name}.ts").write_text(as_typescript(text))
    (tmp_path / "node_modules").symlink_to(PACKAGES)
    options = {"strict": True, "noEmit": True, "skipLibCheck": True, "lib": ["es2020"]}
    options |= {"module": "esnext", "moduleResolution": "bundler"}
    (tmp_path / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    done = subprocess.run([PACKAGES / ".bin/tsc"], cwd=tmp_path, capture_output=True, text=True)
    refused = set(re.findall(r"^([\w-]+)\.ts\(", done.stdout, re.MULTILINE))
    assert refused == set(FAULTS), done.stdout + done.stderr


def test_the_schema_is_that_of_the_grafana_in_the_compose_file():
    version = json.loads((PACKAGES / "@grafana/schema/package.json").read_text())["version"]
    assert f"image: grafana/grafana:{version}\n" in (ROOT / "deploy/compose.yaml").read_text()
