"""The built-in training driver. It runs in the training environment, and reads ordinary paths."""

MODELS = ("cnn",)
