"""One rank of a run whose losses span both ranks' batches: see test_embedding_ranks.py."""

import warnings
from functools import partial

import torch
from harness import pages
from harness.processes import be_a_rank

import lossops

RANKS = 2
ROWS = 12  # on each

#: The losses that the ranks must match together.
ON_ONE_PROCESS = {
    "triplets": lossops.batch_triplet_loss,
    "pairs": lambda query, keys, ids: lossops.info_nce_loss(query, keys, key_ids=ids),
    "clip": lambda *sides, scale: lossops.info_nce_loss(*sides, scale=scale, symmetric=True),
    "negatives": lambda query, *columns: lossops.info_nce_loss(query, torch.cat(columns)),
    "both ways": lambda query, *columns: lossops.info_nce_loss(
        query, torch.cat(columns), symmetric=True
    ),
}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Linear(6, 4, bias=False)
        self.log_scale = torch.nn.Parameter(torch.tensor([2.0]))

    def forward(self, inputs):
        return *self.encoder(inputs).unbind(1), self.log_scale.exp()


def joined_batch():
    """Each label has one row on each rank, so that a rank alone finds no positive or duplicate."""
    torch.manual_seed(0)
    labels = torch.cat([torch.randperm(ROWS) for _ in range(RANKS)])
    return torch.randn(RANKS * ROWS, 3, 6), labels


def train(inputs, labels, name, criterion, wrap=lambda model: model):
    """Returns each step's loss, and the change in the parameters."""
    torch.manual_seed(1)
    model = Model()
    parameters = [model.encoder.weight, model.log_scale]
    start, losses = torch.nn.utils.parameters_to_vector(parameters).detach(), []
    wrapped, optimizer = wrap(model), torch.optim.SGD(parameters, lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        query, keys, negatives, scale = wrapped(inputs)
        if name == "clip":
            loss = criterion(query, keys, scale=scale)
        else:
            rest = {"triplets": [labels], "pairs": [keys, labels]}.get(name, [keys, negatives])
            loss = criterion(query, *rest) + 0 * scale[0]  # DDP wants every parameter used.
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses), torch.nn.utils.parameters_to_vector(parameters).detach() - start


def drop_in(**options):
    from lossops.integrations.sentence_transformers import MultipleNegativesRankingLoss

    loss = MultipleNegativesRankingLoss(None, gather_across_devices=True, **options)
    return lambda *columns: loss.compute_loss_from_embeddings(columns, None)


def train_share(rank):
    """Trains with the page's recipes as they are and compiled, and then with the drop-in class."""
    share = [x.chunk(RANKS)[rank] for x in joined_batch()]
    run = partial(train, *share, wrap=torch.nn.parallel.DistributedDataParallel)
    page, results = pages.run("embeddings.md", "ranks"), {}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", r".*torch\.distributed.*deprecated")
        for name in ("triplets", "pairs", "clip"):
            recipe = page[f"{name}_across_ranks"]
            compiled = torch.compile(recipe, fullgraph=True, backend="aot_eager")
            results |= {(name, "eager"): run(name, recipe), (name, "compiled"): run(name, compiled)}
    both = {"directions": ("query_to_doc", "doc_to_query"), "partition_mode": "per_direction"}
    for name, options in [("negatives", {}), ("both ways", both)]:
        results[name, "drop-in"] = run(name, drop_in(**options))
    return results


if __name__ == "__main__":
    be_a_rank(RANKS, train_share)
