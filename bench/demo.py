"""The main job, on a real model and on a million states: ``make demo``."""

import time
from dataclasses import replace

import gymnasium
import numpy as np

import sparseshift as ss
from sparseshift import gallery

METHODS = {"plug-in": "none", "scalar shift": "scalar", "adaptive shift (default)": "adaptive"}


def compare(title, chain, visits, draws):
    print(f"\n{title}: {chain.size:,} states, gamma {chain.gamma}, {visits} sampled transitions a state")
    truth = chain.values()
    samples = [chain.sample(visits, rng=draw) for draw in range(draws)]
    print(f"  {'':26}{'time a call':>12}{'relative error':>17}{'squared, over the plug-in':>28}")
    errors = {}
    for name, shift in METHODS.items():
        start = time.perf_counter()
        estimates = [ss.estimate_values(each, chain.rewards, gamma=chain.gamma, shift=shift, rng=0) for each in samples]
        milliseconds = 1000 * (time.perf_counter() - start) / draws
        errors[name] = np.mean([np.sum((estimate.values - truth) ** 2) for estimate in estimates]) / (truth @ truth)
        print(f"  {name:26}{milliseconds:9.1f} ms{np.sqrt(errors[name]):17.4f}{errors[name] / errors['plug-in']:28.2f}")


def main():
    lake = gallery.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"))
    print("Compiling the kernels. The first run takes a while; later runs find them cached.")
    for chain in (lake, gallery.torus(32, 3, drift=True, gamma=0.9)):
        for shift in METHODS.values():
            ss.estimate_values(chain.sample(8, rng=0), chain.rewards, gamma=chain.gamma, shift=shift, rng=0)
    compare("Gymnasium's FrozenLake", lake, visits=8, draws=200)
    walk = gallery.torus(100, 3, drift=True, gamma=0.9)
    compare("A 3D walk with drift and smooth rewards", walk, visits=8, draws=1)
    compare("The same with random rewards", replace(walk, rewards=np.random.default_rng(0).random(walk.size)), 8, 1)


if __name__ == "__main__":
    main()
