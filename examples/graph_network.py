"""Trains a two-layer graph network through ctensor.torch, and again in plain PyTorch.

The first layer is attention with several heads, and the second a convolution. The task comes from
the links alone: from noisy features, tell which of the best-linked nodes each node is nearest to.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy, elu, leaky_relu

import ctensor as ct
from ctensor.torch import propagate, scatter, scatter_softmax

FEATURES, HEADS, WIDTH, CLASSES = 32, 4, 8, 7


class Graph:
    """The two operations that the network needs of a graph."""

    def __init__(self, dst: torch.Tensor, src: torch.Tensor, nodes: int) -> None:
        self.dst, self.src, self.nodes = dst, src, nodes
        self.plan = ct.Plan(ct.from_dlpack(dst), nodes, source=ct.from_dlpack(src))
        degrees = scatter(torch.ones(len(dst), device=dst.device), dst)
        self.shares = (degrees[dst] * degrees[src]).rsqrt()

    def softmax(self, scores: torch.Tensor) -> torch.Tensor:
        return scatter_softmax(scores, self.plan, dim=0)

    def send(self, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return propagate(self.plan, x, weights)


class PlainGraph(Graph):
    """The same in PyTorch alone, which stores a message for every edge."""

    def __init__(self, dst: torch.Tensor, src: torch.Tensor, nodes: int) -> None:
        self.dst, self.src, self.nodes = dst, src, nodes
        degrees = torch.bincount(dst)
        self.shares = (degrees[dst] * degrees[src]).double().rsqrt()

    def softmax(self, scores: torch.Tensor) -> torch.Tensor:
        zeros, spread = scores.new_zeros(self.nodes, HEADS), self.dst[:, None].expand_as(scores)
        peaks = zeros.scatter_reduce(0, spread, scores.detach(), "amax", include_self=False)
        powers = (scores - peaks[self.dst]).exp()
        return powers / zeros.index_add(0, self.dst, powers)[self.dst]

    def send(self, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(x).index_add(0, self.dst, weights * x[self.src])


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = torch.nn.Linear(FEATURES, HEADS * WIDTH)
        self.attention = torch.nn.Parameter(torch.randn(2, 1, HEADS, WIDTH) / WIDTH)
        self.second = torch.nn.Linear(HEADS * WIDTH, CLASSES)

    def forward(self, graph: Graph, x: torch.Tensor) -> torch.Tensor:
        hidden = self.first(x).view(-1, HEADS, WIDTH)
        receiving, sending = (hidden * self.attention).sum(-1)
        weights = graph.softmax(leaky_relu(receiving[graph.dst] + sending[graph.src], 0.2))
        hidden = elu(graph.send(hidden, weights[..., None]))
        return graph.send(self.second(hidden.flatten(1)), graph.shares[:, None])


def train(
    graph: Graph, x: torch.Tensor, classes: torch.Tensor, epochs: int
) -> tuple[list[float], float, float]:
    """The losses on the even nodes, the accuracy on the odd ones, and the seconds for an epoch."""
    torch.manual_seed(1)
    network = Network().to(x.device)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    losses, times = [], []
    for _ in range(epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = cross_entropy(network(graph, x)[::2], classes[::2])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    right = network(graph, x).argmax(1) == classes
    return losses, right[1::2].double().mean().item(), float(np.median(times))


def make_task(graph: Graph) -> tuple[torch.Tensor, torch.Tensor]:
    """Each node's features and class. The classes spread along the links from the busiest nodes."""
    hubs = graph.plan.counts.cpu().numpy().argsort(kind="stable")[-CLASSES:]
    nearness = torch.zeros(graph.nodes, CLASSES, device=graph.dst.device)
    nearness[hubs, range(len(hubs))] = 1
    for _ in range(20):
        nearness = propagate(graph.plan, nearness, graph.shares)
    classes = (nearness / nearness.sum(0).clamp(min=1e-30)).argmax(1)
    torch.manual_seed(0)
    typical, noise = torch.randn(CLASSES, FEATURES), 4 * torch.randn(graph.nodes, FEATURES)
    return typical.to(classes.device)[classes] + noise.to(classes.device), classes


def read_links(path: Path) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # about blank lines, or no lines
        names = np.loadtxt(path, str, ndmin=2, encoding="utf-8-sig")
    if names.shape[1] != 2:
        raise ValueError("expected two names on each line, with white space between them")
    return np.unique(names, return_inverse=True)[1].reshape(-1, 2)


def generate_links(nodes: int) -> np.ndarray:
    """Each node links to three earlier ones, mostly in its own community and of the earliest."""
    rng = np.random.default_rng(0)
    later = np.arange(nodes).repeat(3)
    earlier = (later * rng.random(len(later)) ** 2).astype(int)
    fellow = earlier - earlier % CLASSES + later % CLASSES
    return np.stack([later, np.where(rng.random(len(later)) < 0.95, fellow, earlier)], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("links", type=Path, nargs="?", help="two names a line, as in cora.cites")
    parser.add_argument("--nodes", type=int, default=3000, help="of the generated graph")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    if options.nodes < 2 or options.epochs < 1:
        parser.error("--nodes must be at least 2, and --epochs at least 1")
    try:
        links = read_links(options.links) if options.links else generate_links(options.nodes)
    except (OSError, ValueError) as error:
        parser.error(f"{options.links}: {error}")

    # Every link counts in both directions, and every node also hears itself.
    nodes = int(links.max()) + 1
    edges = np.concatenate([links, links[:, ::-1], np.arange(nodes).repeat(2).reshape(-1, 2)])
    dst, src = torch.from_numpy(np.unique(edges, axis=0).T.copy()).to(options.device)
    torch.set_default_dtype(torch.float64)  # so that the two runs can be compared closely
    graph = Graph(dst, src, nodes)
    task = make_task(graph)
    losses, accuracy, seconds = train(graph, *task, options.epochs)
    expected, _, plain_seconds = train(PlainGraph(dst, src, nodes), *task, options.epochs)
    np.testing.assert_allclose(losses, expected, rtol=1e-6, atol=1e-9)

    print(f"{nodes:,} nodes, {len(links):,} links")
    print(f"loss falls from {losses[0]:.4f} to {losses[-1]:.4f} in {options.epochs} epochs")
    print(f"accuracy on the other half of the nodes: {accuracy:.3f}")
    print(f"an epoch takes {seconds * 1e3:.1f} ms, and {plain_seconds * 1e3:.1f} in plain PyTorch")
    difference = np.abs(np.subtract(losses, expected)).max()
    print(f"agrees with PyTorch: largest difference in a loss {difference:.1e}")


if __name__ == "__main__":
    main()
