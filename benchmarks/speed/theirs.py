"""The worker that runs the authors' model, from their checkout and in a Python with PyTorch."""

import functools
import importlib
import sys
import warnings
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from benchmarks.speed import inputs, pipe
from tests.reference import recipe

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, UInt8


def load(checkout: str) -> Any:
    sys.path.insert(0, checkout)
    resnet = importlib.import_module("torchvision.models.resnet")
    settings = SimpleNamespace(BACKBONE="resnet50", BENCHMARK="pascal", MASK=True)
    # Their constructor asks for ImageNet weights, which would be a download.
    backbone = mock.patch.object(resnet, "resnet50", return_value=resnet.resnet50())
    with backbone, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = importlib.import_module("model.vat").VAT(SimpleNamespace(TRAIN=settings), False)
    weights = {name: torch.from_numpy(x) for name, x in recipe.state_dict(inputs.CASE).items()}
    model.load_state_dict(weights, strict=False)  # The recipe leaves out the constant buffers.
    return model


class Theirs:
    def __init__(self, checkout: str, device: str, dtype: str, batch: int) -> None:
        self.model, self.device, self.gpu = load(checkout).to(device), device, device == "cuda"
        mixed = dtype == "bfloat16"
        self.autocast = functools.partial(torch.autocast, device, torch.bfloat16, enabled=mixed)
        self.style = "with autocast" if mixed else "as released"
        if tuned := self.gpu and mixed:
            torch.backends.cudnn.benchmark = True
            self.model.stack_ids = self.model.stack_ids.tolist()  # A tensor would break the graph.
            self.model.compile(dynamic=False)  # In place, so that their K-shot function gains too.
            self.style += " and torch.compile"
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), 5e-4, weight_decay=0, fused=tuned or None
        )
        pictures, masks = inputs.episodes(inputs.SIZE, batch)
        support, query = (self._pictures(pictures[:, i]) for i in range(2))
        mask, self.truth = (self._masks(masks[:, i]) for i in range(2))
        self.episode = query, support, mask

    def _pictures(self, x: "UInt8[np.ndarray, '*n h w 3']") -> "Float[torch.Tensor, '*n 3 h w']":
        x = (x / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        return torch.from_numpy(np.moveaxis(x, -1, -3).astype(np.float32, "C")).to(self.device)

    def _masks(self, x: "Bool[np.ndarray, '*n h w']") -> "Float[torch.Tensor, '*n h w']":
        return torch.from_numpy(x.astype(np.float32)).to(self.device)

    def _infer(self, function: Any, *arguments: Any) -> torch.Tensor:
        self.model.eval()
        with torch.inference_mode(), self.autocast():
            return function(*arguments)

    def describe(self) -> str:
        where = torch.cuda.get_device_name() if self.gpu else f"{torch.get_num_threads()} threads"
        return f"PyTorch {torch.__version__} on {where}, {self.style}"

    def prepare(self, job: str) -> None:
        """Nothing is compiled before its first run."""

    def run(self, job: str) -> None:
        if job == "train":
            self.model.train_mode()
            self.optimizer.zero_grad()
            with self.autocast():
                loss = self.model.compute_objective(self.model(*self.episode), self.truth)
            loss.backward()
            self.optimizer.step()
        else:
            self._infer(self.model, *self.episode)
        if self.gpu:
            torch.cuda.synchronize()

    def save_logits(self, path: str) -> None:
        np.save(
            path, self._infer(self.model, *self.episode)[0].movedim(0, -1).float().cpu().numpy()
        )

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if self.gpu else pipe.peak_resident_bytes()

    def warm_up(self, folder: str, supports: list[tuple[str, str]]) -> None:
        self.condition(supports if self.gpu else supports[:1])  # A CPU has nothing to compile.
        self.segment(supports[0][0], f"{folder}/first.png")

    def condition(self, supports: list[tuple[str, str]]) -> None:
        pictures, masks = (np.array([[Image.open(s[i]) for s in supports]]) for i in range(2))
        self.task = {"support_imgs": self._pictures(pictures), "support_masks": self._masks(masks)}

    def segment(self, query: str, out: str) -> None:
        batch = self.task | {"query_img": self._pictures(np.asarray(Image.open(query))[None])}
        mask = self._infer(self.model.predict_mask_nshot, batch, batch["support_imgs"].shape[1])
        Image.fromarray(mask[0].byte().cpu().numpy()).save(out)


if __name__ == "__main__":
    pipe.serve(Theirs)
