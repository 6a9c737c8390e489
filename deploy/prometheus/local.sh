#!/bin/sh
# Runs Prometheus for a service on this machine. Its data tells who is a member of the training
# set, so it is kept in a private folder and served behind a password.
# Usage: sh deploy/prometheus/local.sh [ADDRESS]
set -eu
address=${1:-127.0.0.1:9090}
folder=out/prometheus

for program in prometheus htpasswd; do
    if ! command -v "$program" >/dev/null; then
        echo "This needs $program. On Debian: apt-get install prometheus apache2-utils" >&2
        exit 1
    fi
done

umask 077
mkdir -p "$folder"
chmod 700 "$folder"
if [ ! -s "$folder/password" ]; then
    od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$folder/password"
fi
# Prometheus takes only a bcrypt hash. htpasswd prints it as admin:HASH.
entry=$(htpasswd -niB admin <"$folder/password")
printf 'basic_auth_users:\n  admin: "%s"\n' "${entry#admin:}" >"$folder/web.yml"

echo "Log in at http://$address as admin. The password is in $folder/password."
exec prometheus --config.file "$(dirname "$0")/local-operator.yml" \
    --storage.tsdb.path "$folder" --web.listen-address "$address" \
    --web.config.file "$folder/web.yml"
