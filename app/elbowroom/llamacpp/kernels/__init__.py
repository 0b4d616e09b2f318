"""Elbowroom's CPU kernels, which replace some of the engine's operations."""
