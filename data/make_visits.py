"""Write visits.csv: a simulated log of the pages that 300 visitors of a web shop saw, in the order of time."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

FIRST = {"ad": 0.35, "home": 0.40, "newsletter": 0.10, "search": 0.15}
NEXT = {
    "ad": {"home": 0.25, "product": 0.35, "left": 0.40},
    "newsletter": {"product": 0.65, "home": 0.20, "left": 0.15},
    "home": {"search": 0.45, "product": 0.25, "help": 0.05, "left": 0.25},
    "search": {"search": 0.20, "product": 0.60, "home": 0.05, "left": 0.15},
    "product": {"product": 0.15, "search": 0.20, "reviews": 0.20, "cart": 0.25, "left": 0.20},
    "reviews": {"product": 0.40, "cart": 0.35, "search": 0.10, "left": 0.15},
    "cart": {"checkout": 0.60, "product": 0.20, "help": 0.05, "left": 0.15},
    "checkout": {"bought": 0.70, "cart": 0.10, "help": 0.08, "left": 0.12},
    "help": {"home": 0.30, "cart": 0.30, "left": 0.40},
}

rng, events = np.random.default_rng(0), []
for visitor in range(1, 301):
    time, chances = datetime(2026, 3, 2, 8) + timedelta(seconds=int(rng.integers(12 * 3600))), FIRST
    while chances:
        page = str(rng.choice(list(chances), p=list(chances.values())))
        events.append((time, visitor, page))
        time, chances = time + timedelta(seconds=int(5 + rng.exponential(40))), NEXT.get(page, {})
with Path(__file__).with_name("visits.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows([("time", "visitor", "page"), *sorted(events)])
