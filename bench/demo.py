"""From a log of episodes to a start value and a better policy, and then a million states: ``make demo``."""

import time
from dataclasses import replace

import gymnasium
import numpy as np

import sparseshift as ss
from sparseshift import gallery


def compare(title, chain, visits=8, **methods):
    print(f"\n{title}: {chain.size:,} states, gamma {chain.gamma}, {visits} sampled transitions a state")
    print(f"  {'':16}{'seconds':>8}{'relative error':>17}{'squared, over the plug-in':>28}")
    truth, counts = chain.values(), chain.sample(visits, rng=0)
    for name, options in {"plug-in": {"shift": "none"}, "default": {}, **methods}.items():
        start = time.perf_counter()
        estimate = ss.estimate_values(counts, chain.rewards, gamma=chain.gamma, rng=0, **options)
        seconds = time.perf_counter() - start
        ours, plugin = (np.linalg.norm(x - truth) for x in (estimate.values, estimate.plugin))
        print(f"  {name:16}{seconds:8.2f}{ours / np.linalg.norm(truth):17.4f}{(ours / plugin) ** 2:28.2f}")


def play(environment, policy, episodes, rng):
    """The counts of so many games. A game that reaches the time limit has not ended."""
    games = {"episodes": [], "actions": [], "rewards": [], "terminated": []}
    for _ in range(episodes):
        state, _ = environment.reset(seed=int(rng.integers(2**31)))
        states, actions, rewards, ended, cut = [state], [], [], False, False
        while not (ended or cut):
            actions.append(rng.choice(policy.shape[1], p=policy[states[-1]]))
            state, reward, ended, cut, _ = environment.step(actions[-1])
            states.append(state)
            rewards.append(reward)
        for column, entry in zip(games.values(), (states, actions, rewards, ended), strict=True):
            column.append(entry)
    return ss.count_episodes(**games, n_states=len(policy), n_actions=policy.shape[1])


def from_a_log(episodes=1000, gamma=0.99):
    environment = gymnasium.make("FrozenLake-v1")
    careful = np.eye(4)[[0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]]
    player = (careful + 1 / 4) / 2
    counts = play(environment, player, episodes, np.random.default_rng(0))
    print(f"\n{episodes:,} games of Gymnasium's FrozenLake, by a player who moves at random half of the time: {counts}")
    estimate, better = (call(counts, gamma=gamma, rng=0) for call in (ss.estimate_values, ss.improve_policy))
    for name, result, policy in (("that player", estimate, player), ("the improved policy", better, better.policy)):
        start, truth = result.value_of(), gallery.from_gymnasium(environment, policy, gamma=gamma).values()[0]
        interval = f"95% interval {start.low:.3f} to {start.high:.3f}"
        print(f"  value of the start for {name + ':':21}{start.value:.3f}, {interval}; the truth is {truth:.3f}")


def cells(side):
    return ss.Grid([0] * 3, [side] * 3, side, periodic=True)


def main():
    print("Compiling the kernels. The first run takes a while; later runs find them cached.")
    from_a_log()
    small, walk = (gallery.torus(side, 3, drift=True, gamma=0.9) for side in (32, 100))
    for options in ({}, {"positions": cells(32)}):  # so that no time below is that of compiling
        ss.estimate_values(small.sample(8, rng=0), small.rewards, gamma=small.gamma, rng=0, **options)
    rough = replace(walk, rewards=np.random.default_rng(0).random(walk.size))
    compare("A 3D walk with drift and random rewards", rough)
    compare("The same with smooth rewards", walk, positions={"positions": cells(100)})


if __name__ == "__main__":
    main()
