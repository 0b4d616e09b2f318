"""Measure the memory that a load will take, and place it on NUMA nodes."""
