"""Writes the golden outputs of SAM 2.1. It needs `transformers`, which the tests do not.

python -m tests.reference.sam.make
"""

import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers

from fewshot_jax.backbones import hub
from fewshot_jax.sam import weights
from tests.reference import recipe
from tests.reference.sam import cases


def narrow():
    depths, dims, heads, windows = map(list, zip(*cases.NARROW["stages"], strict=True))
    size, dim = cases.NARROW["size"], cases.NARROW["dim"]
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=dims[0],
        blocks_per_stage=depths,
        embed_dim_per_stage=dims,
        num_attention_heads_per_stage=heads,
        window_size_per_stage=windows,
        global_attention_blocks=list(cases.NARROW["global_blocks"]),
    )
    config = transformers.Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": dims[::-1],
            "backbone_feature_sizes": [[size // n] * 2 for n in (4, 8, 16)],
            "fpn_hidden_size": dim,
        },
        prompt_encoder_config={"hidden_size": dim, "image_size": size},
        mask_decoder_config={
            "hidden_size": dim,
            "mlp_dim": 8 * dim,
            "iou_head_hidden_dim": dim,
            "num_attention_heads": cases.NARROW["heads"],
        },
    )
    model = transformers.Sam2Model(config).eval()
    shapes = {name: [*tensor.shape] for name, tensor in model.state_dict().items()}
    Path(__file__).with_name("narrow.shapes.json").write_text(json.dumps(shapes) + "\n")
    model.load_state_dict({k: torch.tensor(v) for k, v in recipe.state_dict("sam/narrow").items()})
    model.shared_image_embedding = model.prompt_encoder.shared_embedding  # As published.
    return model


def published():
    name, revision, _ = weights.PUBLISHED
    model = transformers.Sam2Model(transformers.Sam2Config.from_pretrained(name, revision=revision))
    tensors = safetensors.torch.load_file(hub.locate_reference(weights.PUBLISHED))
    assert not model.load_state_dict(tensors, strict=False).missing_keys  # The rest is for videos.
    return model.eval()


def stages(model, size):
    pixels = (cases.picture(size) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    pixels = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
    found, decoder = {}, model.mask_decoder
    for i, block in enumerate(model.vision_encoder.backbone.blocks):
        block.register_forward_hook(lambda _, __, y, i=i: found.update({f"block{i}": y}))
    embeddings = model.get_image_embeddings(pixels)
    fine, middle, coarse = (x[0].permute(1, 2, 0) for x in embeddings)
    coarse = coarse + model.prompt_encoder.no_mask_embed.weight
    found |= {"fine": fine, "middle": middle, "coarse": coarse}
    decoder.dynamic_multimask_via_stability = False
    for name, (points, labels, box) in cases.PROMPTS.items():
        given = {"image_embeddings": embeddings}
        # It adds half a pixel to reach a pixel's centre.
        if points:
            given["input_points"] = torch.tensor([[points]]) * size - 0.5
            given["input_labels"] = torch.tensor([[labels]])
        if box:
            given["input_boxes"] = torch.tensor([[box]]) * size - 0.5
        outputs = [model(**given, multimask_output=many) for many in (False, True)]
        found[f"{name}_logits"] = torch.cat([each.pred_masks[0, 0] for each in outputs])
        found[f"{name}_scores"] = torch.cat([each.iou_scores[0, 0] for each in outputs])
    return {name: cases.kept(x.numpy()) for name, x in found.items()}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    np.savez(Path(__file__).with_name("narrow.npz"), **stages(narrow(), cases.NARROW["size"]))
    np.savez(Path(__file__).with_name("published.npz"), **stages(published(), 1024))
