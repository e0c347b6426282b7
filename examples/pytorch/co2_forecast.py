"""Fits a Gaussian process to the CO2 record of Mauna Loa, and plots its forecast.

The model is that of Rasmussen and Williams, Gaussian Processes for Machine Learning, section 5.4.3. The data
come with statsmodels, and the plot needs Matplotlib.
"""

import argparse
from importlib import import_module

import lossfold
import torch
from torch import Tensor

# The fit's starting values. Sizes are standard deviations in ppm, and times are in years.
GUESSES = {
    "trend size": 50.0,
    "trend time": 50.0,
    "season size": 2.0,
    "season's decay time": 100.0,
    "season's smoothness": 1.0,
    "wobble size": 0.5,
    "wobble time": 1.0,
    "wobble shape": 1.0,
    "weather size": 0.1,
    "weather time": 0.1,
    "noise size": 0.1,
}


def monthly_record() -> tuple[Tensor, Tensor]:
    """Dates in years, and concentrations in ppm."""
    weeks = import_module("statsmodels.datasets.co2").load().data["co2"]
    months = weeks.resample("MS").mean().dropna()
    years = months.index.year + (months.index.month - 0.5) / 12
    return torch.tensor(years.to_numpy()), torch.tensor(months.to_numpy())


def model(years: Tensor, ppm: Tensor, logarithms: Tensor, mean: Tensor) -> lossfold.GaussianProcess:
    p = dict(zip(GUESSES, logarithms.exp(), strict=True))
    smooth, periodic = lossfold.gaussian_kernel, lossfold.periodic_kernel
    trend = p["trend size"] ** 2 * smooth(p["trend time"])
    season = (
        p["season size"] ** 2 * smooth(p["season's decay time"]) * periodic(p["season's smoothness"], 1.0)
    )
    wobble = p["wobble size"] ** 2 * lossfold.rational_quadratic_kernel(p["wobble time"], p["wobble shape"])
    weather = p["weather size"] ** 2 * smooth(p["weather time"])
    kernel = trend + season + wobble + weather
    return lossfold.GaussianProcess(kernel, years, ppm, noise=p["noise size"] ** 2, mean=mean)


def fit(years: Tensor, ppm: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithms of the parameters, and the mean, that make the record most likely."""
    logarithms = ppm.new_tensor(list(GUESSES.values())).log().requires_grad_()
    mean = ppm.mean().requires_grad_()
    optimizer = torch.optim.LBFGS([logarithms, mean], max_iter=100, line_search_fn="strong_wolfe")

    def negative_log_likelihood() -> Tensor:
        optimizer.zero_grad()
        loss = -model(years, ppm, logarithms, mean).log_marginal_likelihood().value / len(years)
        loss.backward()
        return loss

    optimizer.step(negative_log_likelihood)
    return logarithms.detach(), mean.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="co2_forecast.png", help="where the plot is saved")
    picture = parser.parse_args().picture

    years, ppm = monthly_record()
    logarithms, mean = fit(years, ppm)
    process = model(years, ppm, logarithms, mean)
    for name, value in (*zip(GUESSES, logarithms.exp(), strict=True), ("mean", mean)):
        print(f"{name:20} {value:8.3f}")
    print(f"{'log likelihood':20} {process.log_marginal_likelihood().value:8.3f}")

    future = years[-1] + torch.arange(20 * 48, dtype=years.dtype) / 48
    means, variances = process.predict(future)
    half_width = 1.96 * variances.sqrt()
    figure, axes = import_module("matplotlib.pyplot").subplots(figsize=(8, 4), layout="constrained")
    axes.plot(years, ppm, ".", color="black", markersize=2, label="monthly means")
    axes.plot(future, means, linewidth=1, label="forecast")
    axes.fill_between(future, means - half_width, means + half_width, alpha=0.25, label="its 95% interval")
    axes.set(xlabel="year", ylabel="CO2 at Mauna Loa, ppm")
    axes.legend()
    figure.savefig(picture, dpi=100)
    print(f"The plot is in {picture}.")


if __name__ == "__main__":
    main()
