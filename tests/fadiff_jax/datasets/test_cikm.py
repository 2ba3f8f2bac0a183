import h5py
import numpy as np
import pytest
from PIL import Image

from fadiff_jax.datasets import open_benchmark
from precip_common import InputError

COUNTS = {"train": 11, "validation": 2, "test": 1}


def sequence(number):
    """Differs by sample, time, row and column, with one missing pixel."""
    time, y, x = np.indices((15, 101, 101))
    values = (number * 7 + time * 3 + y * 2 + x) % 200
    values[0, 0, 1] = -1
    return values


def expected(number):
    values = sequence(number)[:12]
    dbz = np.where(values < 0, np.nan, 95 * values / 255 - 10)
    return np.pad(dbz, ((0, 0), (13, 14), (13, 14)), constant_values=np.nan)


def write_text(file, numbers):
    file.parent.mkdir(parents=True, exist_ok=True)
    flat = " ".join(["5"] * 3 * 101 * 101)
    with file.open("w") as lines:
        for number in numbers:
            frames = (" ".join([flat, *map(str, f.ravel().tolist())]) for f in sequence(number))
            print(f"train_{number},1.5,{' '.join(frames)}", file=lines)


def write_pictures(root, counts=COUNTS):
    for split, count in counts.items():
        for number in range(1, count + 1):
            folder = root / split.replace("validation", "val") / f"sample_{number}"
            folder.mkdir(parents=True)
            for time, frame in enumerate(sequence(number), 1):
                Image.fromarray(frame.astype("uint8")).save(folder / f"img_{time}.png")


def write_hdf5(root, scale=1.0):
    with h5py.File(root / "cikm.h5", "w") as data:
        for name, count in zip(("train", "valid", "test"), COUNTS.values(), strict=True):
            data[f"{name}_len"] = count
            for number in range(1, count + 1):
                data[f"{name}/sample_{number}"] = sequence(number).astype("uint8") * scale


def load(path, tmp_path, **protocol):
    return open_benchmark("cikm", str(path), 12, tmp_path / "cache", **protocol)


@pytest.mark.parametrize("write", [write_pictures, write_hdf5])
def test_pictures_and_hdf5_in_the_order_of_their_numbers(tmp_path, write, caplog):
    write(tmp_path)
    benchmark = load(tmp_path, tmp_path)
    assert {name: len(split) for name, split in benchmark.splits.items()} == COUNTS
    for number, window in enumerate(benchmark.splits["train"], 1):
        np.testing.assert_allclose(window, expected(number), atol=1e-5)
    assert "11 pixels of 255" in caplog.text
    assert (benchmark.spacing, benchmark.step, benchmark.value_range) == (1000, 360, (-10, 85))


def test_the_competitions_text_files(tmp_path):
    write_text(tmp_path / "CIKM2017_train/train.txt", [1, 2, 3])
    write_text(tmp_path / "testA.txt", [4])
    write_text(tmp_path / "testB.txt", [5])
    benchmark = load(tmp_path, tmp_path)
    for split, numbers in zip(benchmark.splits.values(), ([1, 2], [3], [4, 5]), strict=True):
        np.testing.assert_allclose(list(split), [expected(n) for n in numbers], atol=1e-5)
    assert "3.5 km" in benchmark.protocol
    assert "testA.txt and testB.txt" in benchmark.protocol
    lowest = load(tmp_path, tmp_path, height=0).splits["test"][0]
    assert np.nanmax(lowest) == pytest.approx(95 * 5 / 255 - 10)

    with (tmp_path / "testB.txt").open("a") as file:
        file.write("test_6,-1,1 2 3")
    with pytest.raises(InputError, match=r"testB\.txt, line 2 is not"):
        load(tmp_path, tmp_path)


def test_a_changed_or_damaged_picture_is_noticed(tmp_path):
    write_pictures(tmp_path, dict.fromkeys(COUNTS, 1))
    load(tmp_path, tmp_path)
    picture = tmp_path / "test/sample_1/img_2.png"
    Image.new("RGB", (101, 101), (51, 51, 51)).save(picture)
    assert np.nanmin(load(tmp_path, tmp_path).splits["test"][0][1]) == 9
    Image.new("RGB", (101, 101), (0, 200, 0)).save(picture)
    with pytest.raises(InputError, match=r"img_2\.png is not an 8-bit grey"):
        load(tmp_path, tmp_path)
    picture.write_bytes(picture.read_bytes()[:60])
    with pytest.raises(InputError, match=r"img_2\.png is not a whole"):
        load(tmp_path, tmp_path)
    picture.unlink()
    with pytest.raises(InputError, match=r"no .*img_2\.png"):
        load(tmp_path, tmp_path)


def test_refusals(tmp_path):
    with pytest.raises(InputError, match=r"data\.path.*:tiny"):
        load("", tmp_path)
    with pytest.raises(InputError, match="not a folder of CIKM data"):
        load(tmp_path, tmp_path)
    write_hdf5(tmp_path, scale=1 / 255)
    with pytest.raises(InputError, match=r"train/sample_1 is not .* whole numbers"):
        load(tmp_path / "cikm.h5", tmp_path)
    (tmp_path / "cikm.h5").write_text("cut short")
    with pytest.raises(InputError, match="not a whole HDF5 file"):
        load(tmp_path, tmp_path)
