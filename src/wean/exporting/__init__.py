"""Handing a trained model on: its formats, what their precision costs, and the hub."""
