"""From radar files to training windows; synthetic storms; the packaged sample."""
