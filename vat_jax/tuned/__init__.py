"""Faster forms of the model's costliest parts. Tests hold each equal to its plain form."""
