"""Write subscriptions.csv: a simulated log of 1,000 months in the lives of a service's customers."""

import csv
from pathlib import Path

import numpy as np

# For each plan: its monthly fee, and the chances of next month's plan.
PLANS = {
    "trial": (0, {"trial": 0.15, "basic": 0.40, "plus": 0.12, "family": 0.03, "left": 0.30}),
    "basic": (8, {"basic": 0.76, "plus": 0.08, "family": 0.02, "paused": 0.04, "overdue": 0.04, "left": 0.06}),
    "plus": (15, {"basic": 0.06, "plus": 0.80, "family": 0.04, "team": 0.02, "overdue": 0.04, "left": 0.04}),
    "family": (22, {"plus": 0.05, "family": 0.86, "paused": 0.03, "overdue": 0.03, "left": 0.03}),
    "team": (60, {"plus": 0.08, "team": 0.84, "overdue": 0.03, "left": 0.05}),
    "paused": (0, {"basic": 0.30, "family": 0.05, "paused": 0.45, "left": 0.20}),
    "overdue": (0, {"basic": 0.30, "plus": 0.20, "overdue": 0.15, "left": 0.35}),
}

rng = np.random.default_rng(0)
with Path(__file__).with_name("subscriptions.csv").open("w", newline="") as file:
    log = csv.writer(file, lineterminator="\n")
    log.writerow(["state", "next_state", "reward", "terminated"])
    plan = "trial"
    for _ in range(1000):
        fee, chances = PLANS[plan]
        following = str(rng.choice(list(chances), p=list(chances.values())))
        support_cost = rng.exponential(1.5)
        log.writerow([plan, following, f"{fee - support_cost:.2f}", str(following == "left").lower()])
        plan = "trial" if following == "left" else following
