import jax
import jax.numpy as jnp
import numpy as np
import pytest

from motion3d_jax.model import forecast


@pytest.mark.slow
def test_the_pure_forecast_jits_maps_differentiates_and_equals_predict(model, rain):
    volume = rain[3:].expand_dims(z=[1000.0, 2000.0], axis=1).copy()
    volume[:, 1] = rain.values[3:, ::-1]
    volume[:, :, :20, :20] = np.nan

    def total(params, rain):
        frames, flow = forecast(params, rain, model.settings, steps=2)
        return jnp.nansum(frames), (frames, flow)

    mapped = jax.jit(jax.vmap(jax.grad(total, (0, 1), has_aux=True), (None, 0)))
    (of_params, of_rain), (frames, flow) = mapped(model.weights.params, volume.values[None])
    expected = model.predict(volume, steps=2)
    np.testing.assert_allclose(frames[0], expected["level_precip_rate"], rtol=1e-2, atol=1e-2)
    np.testing.assert_allclose(flow[0, :, 1] * 1000 / 300, expected["u"], atol=1e-2)
    assert all(np.isfinite(x).all() and x.any() for x in [of_rain, *jax.tree.leaves(of_params)])
    # Rain that is carried counts about once in each of the two leads.
    assert np.median(of_rain[0, -1][volume.values[-1] > 1]) == pytest.approx(2, abs=0.3)
