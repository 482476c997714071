-- PostgreSQL's image runs this once, as the superuser, when its volume is new.
\getenv airflow_password AIRFLOW_DB_PASSWORD
\getenv riskwatch_password RISKWATCH_DB_PASSWORD
\getenv analyst_password ANALYST_PASSWORD

CREATE ROLE airflow LOGIN PASSWORD :'airflow_password';
CREATE ROLE riskwatch LOGIN PASSWORD :'riskwatch_password';
CREATE ROLE analyst LOGIN PASSWORD :'analyst_password' CONNECTION LIMIT 20;
ALTER ROLE analyst SET statement_timeout = '5min';
-- A forgotten transaction would hold up the next upgrade.
ALTER ROLE analyst SET idle_in_transaction_session_timeout = '5min';

CREATE DATABASE airflow OWNER airflow;
CREATE DATABASE riskwatch OWNER riskwatch;
REVOKE ALL ON DATABASE airflow, riskwatch, postgres FROM PUBLIC;
GRANT CONNECT ON DATABASE riskwatch TO analyst;
