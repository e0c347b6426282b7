"""Trains one small count model with PyTorch's Poisson loss and with lossfold's, and prints both curves."""

import lossfold
import torch


def train(criterion: torch.nn.Module, device: str) -> list[float]:
    torch.manual_seed(0)
    features = torch.randn(2048, 16)
    counts = torch.poisson(torch.exp(features @ torch.randn(16, 8) / 5 + 1))
    features, counts = features.to(device), counts.to(device)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    curve = []
    for _ in range(100):
        optimizer.zero_grad()
        loss = criterion(model(features), counts)
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return curve


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    theirs = train(torch.nn.PoissonNLLLoss(full=True), device)
    ours = train(lossfold.PoissonNLLLoss(full=True), device)
    print(f"step    PyTorch   lossfold   (on {device})")
    for step in range(0, len(ours), 11):
        print(f"{step:4} {theirs[step]:10.6f} {ours[step]:10.6f}")


if __name__ == "__main__":
    main()
