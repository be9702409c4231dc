"""Preparing data, training and evaluating. Prediction never imports this package."""
