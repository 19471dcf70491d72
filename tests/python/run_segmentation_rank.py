"""One rank of a run whose Dice loss spans both ranks' images: see test_segmentation.py."""

import torch
from harness import pages
from harness.processes import be_a_rank

RANKS = 2


def joined_batch():
    """The first rank has fewer positions that count, and none of the last class."""
    torch.manual_seed(0)
    labels = torch.randint(3, (2 * RANKS, 30))
    labels[:2].clamp_(max=1)[:, :20] = -100
    return torch.randn(2 * RANKS, 2, 30), labels


def train(inputs, labels, criterion, wrap=lambda model: model):
    """Returns each step's loss, and the change in the weights."""
    torch.manual_seed(1)
    model = torch.nn.Conv1d(2, 3, 1, bias=False)
    start, losses = model.weight.detach().clone(), []
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        loss = criterion(wrapped(inputs), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses), model.weight.detach() - start


def train_share(rank):
    recipe = pages.run("segmentation.md", "ranks")["loss_across_ranks"]
    share = [x.chunk(RANKS)[rank] for x in joined_batch()]
    return train(*share, recipe, torch.nn.parallel.DistributedDataParallel)


if __name__ == "__main__":
    be_a_rank(RANKS, train_share)
