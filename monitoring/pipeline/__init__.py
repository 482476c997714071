"""The idempotent steps that the command line and the DAGs share."""
