"""Hold a reply to a JSON schema.

The matcher is a child of the worker, started by the first schema. The plan covers an ordinary
schema (`planning/grammar.py`), and one that exhausts the matcher must not cost the model.
"""
