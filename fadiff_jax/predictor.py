"""What `fadiff_jax.load` returns."""

import functools
import logging
import math

import jax
import numpy as np

from fadiff_jax.format1 import GuidedFADiff
from fadiff_jax.latent_ensemble import LatentEnsemble
from fadiff_jax.layout import padded_history
from fadiff_jax.model import FADiff
from fadiff_jax.quantile.ensemble import Ensemble
from fadiff_jax.quantile.model import QuantileFADiff
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import Settings
from precip_common.backend import Params
from precip_common.fields import Band, Field, Forecast, Map
from precip_common.fields.forecast import BEST, INFLOW
from precip_common.fields.units import RATE
from precip_common.predictor import Predictor
from precip_common.settings import require_count

BAND = 2**24  # pixels times leads that `banded` holds at once, at some 35 bytes each
ABOUT_BEST = {"units": RATE, "long_name": "best single estimate, from the distribution"}
ABOUT_INFLOW = {
    "long_name": "the rain would come from outside the radar's coverage",
    "flag_values": np.array([0, 1], "uint8"),
    "flag_meanings": "inside outside",
}


class Nowcaster(Predictor[Settings]):
    """An ensemble nowcast from the latest frames."""

    @property
    def has_autoencoder(self) -> bool:
        """Whether it diffuses latents, as the paper's model does."""
        return not self.settings.model.quantiles

    @functools.cached_property
    def params(self) -> Params:
        """Those of all stages together, on a device."""
        stages = self.weights.params
        order = ("autoencoder", "quantiles", "denoiser", "calibration")
        merged = {part: x for name in order for part, x in stages.get(name, {}).items()}
        return jax.device_put(merged, jax.local_devices()[0])

    @property
    def latents(self) -> LatentEnsemble:
        """A model with an autoencoder, on arrays."""
        card = self.weights.card
        kind = GuidedFADiff if card.settings.model.first_guess else FADiff
        scaling = Scaling(card.trained_on.value_range)
        model = kind(card.settings.model, scaling, card.constants["latent_scale"])
        return LatentEnsemble(model, self.params, card.settings.sampler)

    def forecast(
        self,
        field: Field,
        steps: int = 12,
        members: int = 8,
        seed: int = 0,
        flow: np.ndarray | None = None,
    ) -> Forecast:
        """An ensemble (member, time, y, x) of `steps` frames after the latest.

        It is NaN where the latest frame saw nothing. A volume counts as its column maximum.
        Member k depends on `seed` and k alone. `flow` (2, y, x) replaces our own motion: pixels
        per step to the south and the east, with row 0 north.
        """
        whole = self.banded(field, steps, members, seed, flow, math.inf)
        return next(whole.parts())[1]

    def banded(
        self,
        field: Field,
        steps: int = 12,
        members: int = 8,
        seed: int = 0,
        flow: np.ndarray | None = None,
        most: float | None = None,
    ) -> Forecast:
        """`forecast` in bands of at `most` so many pixels times leads, or of one row of tiles."""
        require_count("steps", steps)
        require_count("members", members)
        require_count("seed", seed, least=0)
        sampler = self.settings.sampler
        about = {"seed": str(seed), "sampler": f"{sampler.solver}, {sampler.calls} call(s)"}
        times, numbers = field.lead_times(steps), np.arange(members)
        if self.has_autoencoder:
            drawn = self.latents.members(field.column, steps, members, seed, flow)
            return Forecast(field, field.grid, times, drawn, numbers, attrs=about)

        model, (height, width) = self.settings.model, field.grid.shape
        if steps > model.horizon:
            note = f"Leads after step {model.horizon} are outside the model's training."
            logging.getLogger(__name__).warning(note)
            about["leads_outside_training"] = note
        history = jax.device_put(padded_history(field.column, model), jax.local_devices()[0])
        if flow is not None:
            extra = (0, 0), (0, history.shape[1] - height), (0, history.shape[2] - width)
            flow = np.pad(flow.astype("float32"), extra, "edge")
        scales = float(np.mean(field.grid.spacing)), field.step or 0.0
        ensemble = Ensemble(
            QuantileFADiff(model), self.params, sampler, history, scales, steps, flow
        )

        def unpadded(band: Band) -> Band:
            rows = slice(band.rows.start, min(band.rows.stop, height))
            part = np.s_[:, : rows.stop - rows.start, :width]
            maps = {
                name: Map(band.maps[name].values[part], {"time": times}, attrs)
                for name, attrs in ((BEST, ABOUT_BEST), (INFLOW, ABOUT_INFLOW))
            }
            return Band(rows, (member[part] for member in band.members), maps)

        bands = map(unpadded, ensemble.bands(members, seed, most or BAND))
        return Forecast(field, field.grid, times, (), numbers, attrs=about, bands=bands)
