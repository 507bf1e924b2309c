import math

from callbox_plugin import Plugin


class SpikeGuard(Plugin):
    """Ends training, and saves nothing more, when the gradient's norm jumps far above its usual."""

    grants = ("data",)

    def __init__(self, factor: float = 10.0, warmup: int = 20):
        self.factor, self.warmup = factor, warmup
        self.usual = None

    def on_train_batch_end(self, batch, logs):
        norms = self.model.gradient_norms()
        total = math.hypot(*norms.values())
        if self.usual and self.step > self.warmup and not total <= self.factor * self.usual:
            worst = max(norms, key=norms.get)
            self.abort(
                f"the gradient's norm went from {self.usual:.3g} to {total:.3g}, most in {worst}"
            )
        elif math.isfinite(total):
            self.usual = 0.9 * (self.usual or total) + 0.1 * total
