"""The built-in training drivers. They run in the training environment, and read ordinary paths."""

MODELS = ("cnn", "alexnet", "resnet50", "srgan", "frnn")
# By default these read between their steps.
SYNCHRONOUS_MODELS = ("srgan",)
READER_THREADS = 4
PREFETCHED_BATCHES = 2
# The emulated shards of a checkpoint are made of such pages.
PAGE_BYTES = 4096
