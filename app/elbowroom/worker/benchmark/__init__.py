"""Time devices and loaded models, for the expected speed and for tuning."""
