"""Our addition, and the shipped model: FADiff on the normal scores of a forecast distribution.

A network gives every pixel and lead its quantile function. A member is that function at a field of
normal scores, which starts as noise with the rain's own spectrum and which FAHT-Net then shapes.
"""
