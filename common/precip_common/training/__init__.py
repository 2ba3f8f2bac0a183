"""The one training loop, with its sharding, checkpoints and exported weights."""
