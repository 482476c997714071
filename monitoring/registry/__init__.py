"""The model registry: deployment, scoring, approval and rollback of model versions."""
