"""`fewshot fit`: what a training step needs of a TPU, found without one."""
