"""`fewshot fit`: what a run's steps need of a TPU, found without one."""
