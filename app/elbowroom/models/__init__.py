"""What a model file is; finding, downloading and importing models."""
