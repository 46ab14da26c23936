"""The value of taking each action and then following the policy."""

import numpy as np

from sparseshift.chains.fitted import FittedChain, state_means
from sparseshift.chains.model import Model
from sparseshift.chains.preparing import declaring, restricted
from sparseshift.chains.samples import Samples
from sparseshift.counts import TransitionCounts


def action_values(
    model: Model, pairs: TransitionCounts, values: np.ndarray, ahead: np.ndarray | None = None
) -> np.ndarray:
    """(n, a) One sampled step from each action, then `values`, (n,), with a state's shift spread over its actions.

    With a horizon, the values after that step are those `ahead`, of the question's states.
    """
    question, shape = model.question, (model.question.samples.size, -1)
    samples = Samples.read(pairs)
    samples = declaring(samples, model.widened(question.samples.absorbing, False), model.states)
    samples = samples if model.used is None else restricted(samples)[0]
    own = model.narrowed(values)
    returns = question.gamma * FittedChain.sampled(samples).expected((own if ahead is None else ahead)[:, None])
    if pairs.endings is not None and own[samples.terminal].any():
        paid = (pairs.endings @ (values * pairs.terminal)).reshape(len(values), -1)
        returns += question.gamma * (model.narrowed(paid).ravel() * samples.inverse_totals)[:, None]
    if model.rewards is None and samples.mean_rewards is not None:
        returns += samples.mean_rewards[:, None]
    logged = (samples.totals > 0).reshape(shape)
    table = np.where(logged, returns.reshape(shape), state_means(samples, returns).reshape(shape))
    if model.rewards is not None:
        table += model.narrowed(model.rewards[:, None] if model.pair_rewards is None else model.pair_rewards)
    policy = samples.frequencies.reshape(shape) if model.policy is None else model.narrowed(model.policy)
    table = _agreeing(table, own, policy, samples)
    return model.widened(_logged_first(table, logged, policy), values[:, None])


def _agreeing(table: np.ndarray, values: np.ndarray, policy: np.ndarray, samples: Samples) -> np.ndarray:
    """Move the actions until the policy's mean of them is the state's value.

    Those with fewest samples move most, and toward the most extreme value there is, so none leaves the range of all.
    """
    idle = samples.visits == 0
    table[idle] = values[idle, None]
    doubt = np.where(samples.totals > 0, samples.variety.rare * samples.inverse_totals, 1).reshape(table.shape)
    for weights in (doubt * (policy > 0), 1.0 * (policy > 0)):
        lacking = np.where(idle, 0, values - (policy * table).sum(axis=1))[:, None]
        room = np.where(lacking > 0, max(table.max(), values.max()), min(table.min(), values.min())) - table
        reach = (policy * weights * room).sum(axis=1, keepdims=True)
        pull = np.divide(lacking, reach, out=np.zeros_like(reach), where=abs(reach) > 1e-200)
        table += np.minimum(weights * pull, 1) * room
    return table


def _logged_first(table: np.ndarray, logged: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """Hold unlogged actions just below the best logged one, so that an argmax never picks what the log cannot judge."""
    best = np.where(logged, table, table.min()).max(axis=1, keepdims=True)
    margin = 1e-12 * abs(best) + 1e-300
    # Lowering an action that the policy takes would change the mean, so it only loses a tie.
    lowered = ~logged & logged.any(axis=1, keepdims=True) & ((policy == 0) | (table <= best + margin))
    return np.where(lowered, np.minimum(table, best - margin), table)
