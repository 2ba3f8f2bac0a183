"""What `fadiff_jax.load` returns."""

import numpy as np

from fadiff_jax.format1 import GuidedFADiff
from fadiff_jax.latent_ensemble import LatentEnsemble
from fadiff_jax.model import FADiff
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import Settings
from precip_common.fields import Field, Forecast
from precip_common.predictor import Predictor
from precip_common.settings import require_count


class Nowcaster(Predictor[Settings]):
    """An ensemble nowcast from the latest frames."""

    @property
    def has_autoencoder(self) -> bool:
        """Whether it diffuses latents, as the paper's model does."""
        return not self.settings.model.quantiles

    @property
    def latents(self) -> LatentEnsemble:
        """A model with an autoencoder, on arrays."""
        card, stages = self.weights.card, self.weights.params
        kind = GuidedFADiff if card.settings.model.first_guess else FADiff
        scaling = Scaling(card.trained_on.value_range)
        model = kind(card.settings.model, scaling, card.constants["latent_scale"])
        params = stages["autoencoder"] | stages["denoiser"] | stages.get("calibration", {})
        return LatentEnsemble(model, params, card.settings.sampler)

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
        require_count("steps", steps)
        require_count("members", members)
        require_count("seed", seed, least=0)
        sampler = self.settings.sampler
        about = {"seed": str(seed), "sampler": f"{sampler.solver}, {sampler.calls} calls"}
        times, drawn = (
            field.lead_times(steps),
            self.latents.members(field.column, steps, members, seed, flow),
        )
        return Forecast(field, field.grid, times, drawn, np.arange(members), attrs=about)
