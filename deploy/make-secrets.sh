#!/bin/sh
# Adds each secret that compose.yaml needs to the private file .env beside it, unless it is there.
set -eu
cd "$(dirname "$0")"
umask 077
touch .env
chmod 600 .env
for name in AUDITOR_KEY ORDINARY_KEY METRICS_TOKEN GRAFANA_PASSWORD; do
    if ! grep -q "^LEAKGAUGE_$name=" .env; then
        secret=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
        # The blank line ends a last line that has no line break.
        printf '\nLEAKGAUGE_%s=%s\n' "$name" "$secret" >>.env
    fi
done
echo "The secrets are in $PWD/.env. Grafana's user is admin."
