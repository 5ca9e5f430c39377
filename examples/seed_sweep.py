"""Batch size × learning rate × 32 seeds, as a tidy table and as loss curves with bands."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxreg

houses = jaxreg.read_frame(Path(__file__).with_name("houses.csv"))  # Generated data.
X, y = houses.drop(columns="price").to_numpy(float), houses["price"].to_numpy(float)
BATCH_SIZES, RATES, SEEDS = (4, 32), np.array([0.003, 0.03, 0.1]), np.arange(32)
STEPS, EVERY = 1000, 10


def sweep(batch_size):
    """All rates and seeds in one program. The batch size sets shapes, so it is a Python loop."""

    def run(rate, seed):
        solver = jaxreg.GradientDescent(
            rate, batch_size=batch_size, steps=STEPS, record_every=EVERY
        )
        # Validating on the training rows records the loss on all of them, not on one batch.
        return jaxreg.fit(X, y, solver=solver, key=seed, validation=(X, y)).info

    info = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))(RATES, SEEDS)
    levels = {
        "batch_size": [batch_size],
        "rate": RATES,
        "seed": SEEDS,
        "step": range(0, STEPS, EVERY),
    }
    index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return pd.DataFrame({"loss": np.ravel(info.validation_history)}, index).reset_index()


curves = pd.concat(map(sweep, BATCH_SIZES), ignore_index=True)
last = curves[curves["step"] == curves["step"].max()]
print(last.groupby(["batch_size", "rate"])["loss"].agg(["mean", "std"]))

figure, panels = plt.subplots(1, len(BATCH_SIZES), sharey=True, figsize=(9, 3.5), layout="tight")
for panel, (batch_size, runs) in zip(panels, curves.groupby("batch_size"), strict=True):
    for rate, own in runs.groupby("rate"):
        band = own.groupby("step")["loss"].quantile([0.1, 0.5, 0.9]).unstack()
        panel.plot(band[0.5], label=f"rate {rate:g}")
        panel.fill_between(band.index, band[0.1], band[0.9], alpha=0.25)
    panel.set(title=f"batch size {batch_size}", xlabel="step", yscale="log")
panels[0].set(ylabel="loss: median, 10% to 90% of seeds")
panels[0].legend()
figure.savefig("seed_sweep.png")
print("wrote seed_sweep.png")
