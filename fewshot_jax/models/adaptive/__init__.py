"""The bundled model's method: it fits classifiers to the supports, and has learned to weigh them.

`evidence` fits and applies the classifiers, `judge` weighs them for each patch, and `outline` draws
the result seven times finer. Only the last two have weights.
"""
