"""Controls for the settings, made from their declarations."""
