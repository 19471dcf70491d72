"""One rank of a run that mines across both ranks' batches: see test_mining_ranks.py."""

import torch
import torch.distributed as dist
from harness.processes import be_a_rank
from torch.distributed.nn.functional import all_gather

import lossops

RANKS = 2
ROWS = 12  # on each


def joined_batch():
    """Each class has one row on each rank, so that a rank alone finds no positive."""
    torch.manual_seed(0)
    return torch.randn(RANKS * ROWS, 6), torch.cat([torch.randperm(ROWS) for _ in range(RANKS)])


def own_first(parts):
    return torch.cat(parts[dist.get_rank() :] + parts[: dist.get_rank()])


def loss_across_ranks(embeddings, labels):
    all_labels = [torch.empty_like(labels) for _ in range(dist.get_world_size())]
    dist.all_gather(all_labels, labels)
    return lossops.batch_triplet_loss(
        embeddings,
        labels,
        ref_embeddings=own_first(all_gather(embeddings)),
        ref_labels=own_first(all_labels),
        ref_offset=0,
    )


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
    share = (x.chunk(RANKS)[rank] for x in joined_batch())
    return train(*share, loss_across_ranks, torch.nn.parallel.DistributedDataParallel)


if __name__ == "__main__":
    be_a_rank(RANKS, train_share)
