"""Write offers.csv: a simulated log of 300 subscribers, one month a row, with the offer that each was made."""

import csv
from pathlib import Path

import numpy as np

FEES = {"trial": 0, "basic": 10, "plus": 25, "idle": 10}
COSTS = {"none": 0, "call": 3, "discount": 6}
# Next month's percentages of trial, basic, plus, idle and leaving, after each offer.
NEXT = {
    "trial": {"none": [10, 35, 5, 0, 50], "call": [10, 50, 10, 0, 30], "discount": [10, 45, 5, 0, 40]},
    "basic": {"none": [0, 70, 8, 15, 7], "call": [0, 68, 8, 15, 9], "discount": [0, 70, 10, 13, 7]},
    "plus": {"none": [0, 10, 75, 10, 5], "call": [0, 10, 74, 10, 6], "discount": [0, 9, 76, 10, 5]},
    "idle": {"none": [0, 15, 0, 35, 50], "call": [0, 25, 0, 30, 45], "discount": [0, 60, 5, 20, 15]},
}

rng = np.random.default_rng(0)
with Path(__file__).with_name("offers.csv").open("w", newline="") as file:
    log = csv.writer(file, lineterminator="\n")
    log.writerow(["customer", "month", "plan", "offer", "margin"])
    for customer in range(1, 301):
        plan = "trial"
        for month in range(rng.integers(1, 13), 25):  # the log stops after two years, whoever is still there
            if plan == "left" or month == 24:
                log.writerow([customer, month, plan, "", ""])
                break
            offer = str(rng.choice(list(COSTS), p=[0.5, 0.25, 0.25]))
            log.writerow([customer, month, plan, offer, f"{FEES[plan] - COSTS[offer] - rng.exponential():.2f}"])
            plan = str(rng.choice([*FEES, "left"], p=np.divide(NEXT[plan][offer], 100)))
