#!/bin/sh
# Prepares this directory for `docker compose`: new secrets in .env, and the mounted directories.
set -eu
cd "$(dirname "$0")/.."
if [ -e .env ]; then
    echo "setup: .env exists already, and the databases depend on its secrets" >&2
    exit 1
fi
umask 077

secret() { od -An -N32 -tx1 /dev/urandom | tr -d ' \n'; }

chmod a+r deploy/databases.sql  # PostgreSQL reads it as its own user
mkdir -p workspace backups
owner="$(id -u):$(id -g)"
if [ "$(id -u)" = 0 ]; then  # no container runs as root
    owner=50000:50000
    chown -R "$owner" workspace backups
fi

[ -e alerts.env ] || cat > alerts.env <<'END'
# Alert routes, and any variable that riskwatch.toml names with "env:". See docs/alerts.md.
# These two send to the mail catcher, which is for trials: it passes nothing on.
# RISKWATCH_ALERTS_OPERATOR=mailto://mail:1025?from=riskwatch@example.org&to=operator@example.org
# RISKWATCH_ALERTS_ON_CALL=mailto://mail:1025?from=riskwatch@example.org&to=on-call@example.org
END

cat > .env <<END
RISKWATCH_OWNER=$owner
POSTGRES_PASSWORD=$(secret)
RISKWATCH_DB_PASSWORD=$(secret)
AIRFLOW_DB_PASSWORD=$(secret)
ANALYST_PASSWORD=$(secret)
REDIS_PASSWORD=$(secret)
MAIL_PASSWORD=$(secret)
AIRFLOW_ADMIN_PASSWORD=$(secret)
AIRFLOW_API_SECRET=$(secret)
AIRFLOW_JWT_SECRET=$(secret)$(secret)
AIRFLOW_FERNET_KEY=$(head -c 32 /dev/urandom | base64 | tr '+/' '-_')
END
echo "Wrote .env and alerts.env. Next: docker compose build"
