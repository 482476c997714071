# Riskwatch for a national audit. Run deploy/setup.sh first; docs/deployment.md has the rest.
name: riskwatch

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-riskwatch: &riskwatch
  <<: *service
  image: riskwatch:0.2.0
  pull_policy: never
  platform: linux/amd64 # GPBoost has no wheel for Linux on ARM, and the image has no compiler
  init: true
  user: ${RISKWATCH_OWNER:?run deploy/setup.sh}
  env_file: alerts.env
  environment: &riskwatch-environment
    RISKWATCH_WORKSPACE: /workspace
    RISKWATCH_PORTAL_URL: &portal-url ${PORTAL_URL:-http://127.0.0.1:${PORTAL_PORT:-8000}}
    RISKWATCH_DATABASE_URL: postgresql://riskwatch:${RISKWATCH_DB_PASSWORD:?run deploy/setup.sh}@postgres:5432/riskwatch
  volumes:
    - ./workspace:/workspace
  depends_on:
    postgres: {condition: service_healthy}

x-airflow: &airflow
  <<: *riskwatch
  environment: &airflow-environment
    RISKWATCH_WORKSPACE: /workspace
    RISKWATCH_PORTAL_URL: *portal-url
    AIRFLOW_CONN_RISKWATCH: postgres://riskwatch:${RISKWATCH_DB_PASSWORD:?run deploy/setup.sh}@postgres:5432/riskwatch
    AIRFLOW_HOME: /tmp/airflow
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
    AIRFLOW__CORE__DAGS_FOLDER: /opt/riskwatch/dags
    AIRFLOW__CORE__MP_START_METHOD: fork # the default, forkserver, uses more memory
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__HOSTNAME_CALLABLE: socket.gethostname
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run deploy/setup.sh}
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_API_SECRET:?run deploy/setup.sh}
    AIRFLOW__API__BASE_URL: ${AIRFLOW_URL:-http://127.0.0.1:${AIRFLOW_PORT:-8080}}
    AIRFLOW__API__ENABLE_SWAGGER_UI: "false" # it loads scripts from a CDN
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run deploy/setup.sh}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: &airflow-database postgresql+psycopg2://airflow:${AIRFLOW_DB_PASSWORD:?run deploy/setup.sh}@postgres:5432/airflow
    RISKWATCH_AIRFLOW_DATABASE_URL: *airflow-database # for the housekeeping DAG
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run deploy/setup.sh}@redis:6379/0
    AIRFLOW__CELERY__SYNC_PARALLELISM: "1"
    AIRFLOW__CELERY__OPERATION_TIMEOUT: "30" # one second is too short on a busy host
    AIRFLOW__CELERY__WORKER_CONCURRENCY: ${WORKER_TASKS:-2}
    AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES: "1"
    AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL: "3600" # the DAGs change only on upgrade
    # On a busy machine the default timeouts lose a DAG's alarm and deactivate the DAG.
    AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT: "600"
    AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT: "300"
    AIRFLOW__SCHEDULER__BATCH_ASSET_EVENTS: "true"
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: ${LOST_TASK_SECONDS:-120}
    AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL: "1" # also how soon a finished task is noticed
    AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS: "30"
    AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: "30"
    AIRFLOW__LOGGING__NAMESPACE_LEVELS: http.access=WARNING # a line for every heartbeat
    # In the shared directory, so that a task's log outlives its worker.
    AIRFLOW__LOGGING__BASE_LOG_FOLDER: /workspace/airflow/logs
  depends_on:
    redis: {condition: service_healthy}
    migrate: {condition: service_completed_successfully}
    airflow-migrate: {condition: service_completed_successfully}

x-check: &check
  interval: 60s
  timeout: 30s
  start_period: 180s
  start_interval: 10s

services:
  postgres:
    <<: *service
    image: postgres:17.6-bookworm
    user: postgres
    # By default, a failed statement is logged with its values, which may be a patient's.
    command: [postgres, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    shm_size: 256m
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/setup.sh}
      RISKWATCH_DB_PASSWORD: ${RISKWATCH_DB_PASSWORD:?run deploy/setup.sh}
      AIRFLOW_DB_PASSWORD: ${AIRFLOW_DB_PASSWORD:?run deploy/setup.sh}
      ANALYST_PASSWORD: ${ANALYST_PASSWORD:?run deploy/setup.sh}
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes:
      - postgres:/var/lib/postgresql/data
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"] # for analysts
    healthcheck:
      <<: *check
      # Over TCP, since the server that runs databases.sql listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, postgres]

  redis:
    <<: *service
    image: redis:7.2.11-alpine
    user: redis
    # Nothing is saved: Airflow queues again any task that goes missing.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?run deploy/setup.sh}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/setup.sh}
    healthcheck:
      <<: *check
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep PONG]

  mail:
    <<: *service
    image: axllent/mailpit:v1.27.10
    user: nobody
    environment:
      MP_UI_AUTH: admin:${MAIL_PASSWORD:?run deploy/setup.sh}
      MP_DISABLE_VERSION_CHECK: "true"
    ports: ["127.0.0.1:${MAIL_PORT:-8025}:8025"]
    healthcheck:
      <<: *check
      test: [CMD, /mailpit, readyz]

  cli:
    <<: *riskwatch
    profiles: [cli]
    restart: "no"
    entrypoint: [riskwatch]
    command: [--help]
    environment:
      <<: *riskwatch-environment
      USER: ${USER:-riskwatch} # approvals and the access log name a person
    logging:
      driver: none # `export cases` prints patients' records
    volumes:
      - ./workspace:/workspace
      - ./backups:/backups

  migrate:
    <<: *riskwatch
    build: .
    restart: "no"
    command: [sh, -c, riskwatch db upgrade && riskwatch db grant analyst]

  airflow-migrate:
    <<: *airflow
    restart: "no"
    command:
      - sh
      - -c
      - >-
        airflow db migrate && airflow users create --username admin --role Admin
        --firstname Airflow --lastname Administrator --email admin@example.org
        --password "$$ADMIN_PASSWORD"
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run deploy/setup.sh}
    depends_on:
      migrate: {condition: service_completed_successfully}

  portal:
    <<: *riskwatch
    command: [riskwatch, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *riskwatch-environment
      # A proxy on the host arrives from Docker's gateway. Unless its forwarded addresses are
      # trusted, one person's failed sign-ins lock everyone out.
      FORWARDED_ALLOW_IPS: &proxy-addresses ${PROXY_ADDRESSES:-${NETWORK_PREFIX:-172.29.83}.1}
    ports: ["127.0.0.1:${PORTAL_PORT:-8000}:8000"]
    healthcheck:
      <<: *check
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8000/health/live"]
    depends_on:
      migrate: {condition: service_completed_successfully}

  api-server:
    <<: *airflow
    command:
      - sh
      - -c
      # The token cookie is Secure if the proxy forwards https. The session cookie needs a setting.
      - >-
        case $$AIRFLOW__API__BASE_URL in https:*) export AIRFLOW__FAB__COOKIE_SECURE=true;; esac;
        exec airflow api-server --host 0.0.0.0 --port 8080 --proxy-headers
    environment:
      <<: *airflow-environment
      FORWARDED_ALLOW_IPS: *proxy-addresses
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *check
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8080/api/v2/monitor/health"]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *check
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *check
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  worker:
    <<: *airflow
    command: [airflow, celery, worker, --skip-serve-logs]
    deploy:
      replicas: ${WORKERS:-2}
    stop_grace_period: 3m # a worker finishes its tasks first
    healthcheck:
      <<: *check
      test:
        - CMD-SHELL
        - celery --broker "$$AIRFLOW__CELERY__BROKER_URL" inspect ping --timeout 20 --destination "celery@$$HOSTNAME"
    depends_on:
      redis: {condition: service_healthy}
      api-server: {condition: service_healthy}

networks:
  default:
    ipam:
      config: # fixed, so that the gateway is the only trusted proxy
        - subnet: ${NETWORK_PREFIX:-172.29.83}.0/24
          gateway: ${NETWORK_PREFIX:-172.29.83}.1

configs:
  databases:
    file: deploy/databases.sql

volumes:
  postgres:
