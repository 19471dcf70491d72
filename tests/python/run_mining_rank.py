"""One rank of a run that mines across both ranks' batches: see test_mining_ranks.py."""

import warnings

import torch
from harness import pages
from harness.processes import be_a_rank

RANKS = 2
ROWS = 12  # on each


def joined_batch():
    """Each class has one row on each rank, so that a rank alone finds no positive."""
    torch.manual_seed(0)
    return torch.randn(RANKS * ROWS, 6), torch.cat([torch.randperm(ROWS) for _ in range(RANKS)])


def train(inputs, labels, criterion, wrap=lambda model: model):
    """Returns each step's loss, and the change in the weights."""
    torch.manual_seed(1)
    model = torch.nn.Linear(6, 4, bias=False)
    start, losses = model.weight.detach().clone(), []
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = criterion(wrapped(inputs), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses), model.weight.detach() - start


def train_share(rank):
    """Trains with the page's recipe as it is, and then compiled."""
    warnings.filterwarnings("error", r".*torch\.distributed.*deprecated")
    recipe = pages.run("embeddings.md", "ranks")["loss_across_ranks"]
    share = [x.chunk(RANKS)[rank] for x in joined_batch()]
    return [
        train(*share, criterion, torch.nn.parallel.DistributedDataParallel)
        for criterion in (recipe, torch.compile(recipe, fullgraph=True, backend="aot_eager"))
    ]


if __name__ == "__main__":
    be_a_rank(RANKS, train_share)
