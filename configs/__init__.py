"""The recipes, packaged so that `--config=configs/NAME.py` also works outside a clone."""
