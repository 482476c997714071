"""A sequential test of whether a model still ranks the patients of each hospital."""
