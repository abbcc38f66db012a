"""A recommender with a SENet block, trained data-parallel on two processes, and again on one to compare.

It picks one of four ways to travel for each of the 210 trips in statsmodels' `modechoice` data, from a 1987 study
in Australia (Greene and Hensher). It needs `pip install 'actfuse[torch]' statsmodels`, and uses loopback only.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from statsmodels.datasets import modechoice
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import actfuse as af
from actfuse.torch import Activation

FIELDS = ["mode", "ttme", "invc", "invt", "hinc", "psize"]
BUCKETS, WIDTH, GROUPS = 8, 8, 2
RANKS, EPOCHS, BATCH, TRAINING_TRIPS = 2, 8, 16, 160
RATE, BETA = 0.05, 0.5


@af.fuse
def reweight(x, w):
    return x * w + x


class SENet(nn.Module):
    """Weighs each element of the fields' embeddings by a summary of them all."""

    def __init__(self, fields, width):
        super().__init__()
        summary = 2 * GROUPS * fields
        self.excite = nn.Sequential(
            nn.Linear(summary, summary // 4), Activation(af.relu), nn.Linear(summary // 4, fields * width)
        )
        self.norm = nn.LayerNorm(fields * width, eps=1e-3)

    def forward(self, embeddings):
        groups = embeddings.unflatten(-1, (GROUPS, -1))
        summary = torch.cat([groups.amax(-1), groups.mean(-1)], -1).flatten(-2)
        return self.norm(reweight(embeddings.flatten(-2), self.excite(summary)))


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(len(FIELDS) * BUCKETS, WIDTH)
        self.senet = SENet(len(FIELDS), WIDTH)
        self.softplus = Activation(af.softplus, beta=BETA)
        self.head = nn.Sequential(nn.Linear(len(FIELDS) * WIDTH, 16), self.softplus, nn.Linear(16, 1, bias=False))

    def forward(self, features):
        """The log-probability of each of a trip's choices."""
        return af.log_softmax(self.head(self.senet(self.embed(features))).squeeze(-1))


def load_trips():
    """For each trip: a bucket for each field of each choice, and the choice that was made."""
    table = modechoice.load_pandas().data
    buckets = ((table[FIELDS].rank(method="min") - 1) * BUCKETS // len(table)).to_numpy(np.int64)
    features = torch.tensor(buckets + BUCKETS * np.arange(len(FIELDS))).reshape(-1, 4, len(FIELDS))
    order = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))
    return features[order], torch.tensor(table["choice"].to_numpy()).reshape(-1, 4).argmax(-1)[order]


def train(log=print):
    """Each batch is shared among the ranks, if there are any."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    torch.manual_seed(0)
    features, chosen = load_trips()
    model = Recommender()
    replica = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.8)
    for epoch in range(EPOCHS):
        for batch in torch.arange(TRAINING_TRIPS).split(BATCH):
            own = batch[rank::ranks]
            optimizer.zero_grad()
            nn.functional.nll_loss(replica(features[own]), chosen[own]).backward()
            optimizer.step()
        scheduler.step()
        (rate,) = scheduler.get_last_lr()
        model.softplus.beta = BETA * RATE / rate  # it sharpens towards relu; a new value compiles nothing
        if rank == 0:
            with torch.no_grad():
                right = (model(features).argmax(-1) == chosen)[TRAINING_TRIPS:].float().mean()
            log(f"epoch {epoch}: held-out accuracy {right:.2f}; next lr {rate:.4f}, beta {model.softplus.beta:.2f}")
    return model


def count_parameters(model):
    """From what each rank holds: the shards of a parameter add up, and its replicas count once."""
    total = 0
    for parameter in model.parameters():
        sharded = isinstance(parameter, DTensor)
        count = torch.tensor((parameter.to_local() if sharded else parameter).numel())
        for axis, placement in enumerate(parameter.placements if sharded else ()):
            if placement.is_shard():
                dist.all_reduce(count, group=parameter.device_mesh.get_group(axis))
        total += int(count)
    return total


def flattened(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    af.set_num_threads(1)
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=RANKS)
    model = train()
    outcome = {"weights": flattened(model), "replicated": count_parameters(model)}
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))
    torch.save(outcome | {"sharded": count_parameters(model)}, folder / f"{rank}.pt")
    dist.destroy_process_group()
    # The mesh keeps Gloo's threads alive, and one that frees a tensor while Python shuts down aborts the process.
    sys.stdout.flush()
    os._exit(0)


def main():
    with tempfile.TemporaryDirectory() as name:
        torch.multiprocessing.spawn(run_rank, (Path(name),), nprocs=RANKS)
        first, second = (torch.load(Path(name) / f"{rank}.pt") for rank in range(RANKS))
    alone = flattened(train(log=lambda line: None))
    print(f"replicas identical: {torch.equal(first['weights'], second['weights'])}")
    print(f"largest distance from a one-process run: {(first['weights'] - alone).abs().max():.1e}")
    print(f"parameters: {len(alone)} alone, {first['replicated']} replicated, {first['sharded']} sharded")


if __name__ == "__main__":
    main()
