"""The Airflow integration. No other package imports Airflow."""
