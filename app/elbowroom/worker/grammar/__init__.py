"""Structured output: hold a reply to a JSON schema.

The matcher is a child of the worker, so that a schema that exhausts it does not cost the model.
"""
