"""Draw docs/positions.png: ``python bench/positions_picture.py docs/positions.png``."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from scipy.ndimage import gaussian_filter

import sparseshift as ss
from sparseshift import gallery

SIDE, SAMPLES, GAMMA = 100, 12, 0.98


def lake(rng):
    """Currents around islands, where a step toward the shore stays put. Returns the chain and its cells."""
    east, north, height, food = (gaussian_filter(rng.normal(size=(SIDE, SIDE)), scale) for scale in (12, 12, 4, 7))
    water = height < 1.1 * height.std()
    cells, steps = np.argwhere(water), np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
    numbers = np.full((SIDE + 2, SIDE + 2), -1)
    numbers[1:-1, 1:-1][water] = own = np.arange(len(cells))
    targets = numbers[tuple((cells[:, None] + 1 + steps).T)].T
    weights = np.exp(0.3 * np.column_stack([east[water], north[water]]) @ steps.T / east.std())
    chances = (weights / weights.sum(axis=1, keepdims=True)).ravel()
    P = sp.csr_array((chances, (own.repeat(4), np.where(targets < 0, own[:, None], targets).ravel())))
    return gallery.Chain(P, food[water] / food.std(), GAMMA), cells


def main(path):
    chain, cells = lake(np.random.default_rng(0))
    truth = chain.values()
    estimate = ss.estimate_values(chain.sample(SAMPLES, rng=0), chain.rewards, gamma=GAMMA, positions=cells, rng=0)
    errors = {"Plug-in": estimate.plugin - truth, "With positions": estimate.values - truth}
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.7), layout="constrained")

    def draw(axis, values, title, **colours):
        picture = np.full((SIDE, SIDE), np.nan)
        picture[tuple(cells.T)] = values
        axis.set(title=title, xticks=[], yticks=[], facecolor="0.55")
        return axis.imshow(picture, **colours)

    figure.colorbar(draw(axes[0], truth, "True values", cmap="viridis"), ax=axes[0], shrink=0.85, label="value")
    reach = np.quantile(abs(errors["Plug-in"]), 0.99)
    for axis, (name, error) in zip(axes[1:], errors.items(), strict=True):
        title = f"{name}: RMS error {np.sqrt(np.mean(error**2)):.2f}"
        image = draw(axis, error, title, cmap="RdBu_r", vmin=-reach, vmax=reach)
    figure.colorbar(image, ax=axes[1:], shrink=0.85, label="estimate − truth", extend="both")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
