"""What the loss is worth in a whole training step: the same model, with each peer as its loss."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks import timing
from benchmarks.case import Case, Function, Inputs
from benchmarks.cases import centernet, poly
from benchmarks.measure import Record, recording_errors
from benchmarks.peers import Peer

#: Takes one training step, and returns its loss.
Step = Callable[[], Tensor]

VOCABULARY, CONTEXT, WIDTH, LAYERS = 50_257, 1024, 768, 12
CLASSES, SIDE = 80, 128


class LanguageModel(nn.Module):
    """The size of the smallest GPT-2, with tied embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        layer = partial(nn.TransformerEncoderLayer, batch_first=True, norm_first=True)
        self.layers = nn.ModuleList(layer(WIDTH, 12, 4 * WIDTH, 0.0, "gelu") for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        self.causal = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, text: Tensor, labels: Tensor) -> Inputs:
        hidden = nn.functional.embedding(text, self.tokens) + self.places
        for layer in self.layers:
            hidden = layer(hidden, self.causal, is_causal=True)
        return [self.norm(hidden).flatten(0, 1) @ self.tokens.T, labels.flatten()]


def _convolution(before: int, after: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class CenterNet(nn.Module):
    """A plain network with ResNet-18's stages, three upsamplings and three heads."""

    def __init__(self) -> None:
        super().__init__()
        layers = [_convolution(3, 64, 2)]
        for before, after in [(64, 64), (64, 128), (128, 256), (256, 512)]:
            layers += [_convolution(before, after, 2)]
            layers += [_convolution(after, after) for _ in range(3)]
        for before in (512, 256, 128):
            layers += [_convolution(before, before // 2), nn.Upsample(scale_factor=2)]
        self.body = nn.Sequential(*layers)
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(64, 64, 3, 1, 1), nn.ReLU(), nn.Conv2d(64, channels, 1))
            for channels in (CLASSES, 2, 2)
        )

    def forward(
        self, images: Tensor, gt_hm: Tensor, wh: Tensor, reg: Tensor, mask: Tensor
    ) -> Inputs:
        features = self.body(images.contiguous(memory_format=torch.channels_last))
        heatmap, pred_wh, pred_reg = (head(features) for head in self.heads)
        return [heatmap, gt_hm, pred_wh, wh, pred_reg, reg, mask]


def _text(batch: int) -> Inputs:
    return torch.randint(VOCABULARY, (2, batch, CONTEXT)).unbind()


def _images(batch: int) -> Inputs:
    _, gt_hm, _, wh, _, reg, mask = centernet.make(CLASSES, SIDE, torch.float32, batch)
    return [torch.randn(batch, 3, 4 * SIDE, 4 * SIDE), gt_hm, wh, reg, mask]


@dataclass(frozen=True)
class Training(Case):
    """`make` gives a batch, and the model turns it into the loss's tensors."""

    model: Callable[[], nn.Module] = nn.Module


def cases() -> Iterator[Training]:
    common = partial(Training, "training", wanted=(), floor_target=None)
    yield common("language model", "poly_loss", _text, 16, poly.plain, model=LanguageModel)
    yield common(
        "CenterNet",
        "centernet_loss",
        _images,
        32,
        centernet.plain,
        options={"from_logits": True},
        model=CenterNet,
    )


def measure(case: Training, peers: list[Peer], machine: Record, repeats: int) -> Record:
    device = machine["device"]
    batch = case.inputs(device)
    with torch.device(device):
        model = case.model()
    # A rate of 0 does all the work of a step, and lets every peer see the same weights.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)

    def step(loss_function: Function) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            tensors = model(*batch)
        loss = loss_function(*tensors)
        del tensors
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return torch.detach(loss)

    def bound_step(peer: Peer) -> Step:
        return partial(step, peer.build())

    steps = {peer.name: partial(bound_step, peer) for peer in peers}
    records = compare_steps(steps, device, repeats)
    return {"inputs": [str(list(batch[0].shape))], "floor_target": None, "peers": records}


def compare_steps(
    builders: Mapping[str, Callable[[], Step]], device: str, repeats: int
) -> dict[str, Record]:
    """Each step's time and peak memory, once its loss has agreed with the first one's."""
    records: dict[str, Record] = {name: {} for name in builders}
    timers = {}
    for name, record in records.items():
        with recording_errors(record):
            call = builders[name]()
            torch.manual_seed(0)  # Every step then drops the same activations.
            record["loss"] = float(call())
            first = next(other["loss"] for other in records.values() if "loss" in other)
            if not abs(record["loss"] - first) <= 1e-3 * first:
                raise ValueError(f"its loss is {record['loss']}, not {first}")
            if device == "cuda":
                record["extra_bytes"] = timing.peak_bytes(call)
            timers[name] = timing.wall(call)
    for name, time in timing.medians(timers, repeats).items():
        records[name]["step_us"] = time
    return records
