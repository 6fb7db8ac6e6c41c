"""A backbone and an aggregator that fewshot-jax finds through this package's entry points.

pip install ./examples/extension
python -m vat_jax.main --config=demo --workdir=runs/extension \
  --config.backbone.name=convnet --config.model.aggregator=axial
"""
