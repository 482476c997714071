"""The monitors under the conditions of real registries, with default settings.

python -m benchmarks.untidy [SECTION...] [--seed N] [--scale X]
"""
