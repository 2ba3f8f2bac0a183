"""The tensorflow-datasets builders, which keep prepared copies as ArrayRecord files.

A builder prepares one part of a benchmark: one source file, or one folder of pictures. So an
interrupted preparation resumes at the part it was in, and a new file costs only its own time.
"""

import contextlib
import hashlib
import io
import logging
import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.dataset_builder import ShardBasedBuilder
from tqdm import tqdm

from fadiff_jax.datasets.benchmark import CIKM, SEVIR, SIZE, Records
from precip_common.files import require_space

log = logging.getLogger(__name__)


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Unless told otherwise, this asks Google's bucket about every new builder."""


class Part(ShardBasedBuilder):
    """The sequences of one source, in its order.

    The usual base, `GeneratorBasedBuilder`, imports TensorFlow once a split passes 1 GB.

    Args:
        cache: the folder for all prepared data.
        source: names the part: where it is from, and the settings that shape its values.
        files: the local files that it is made from. When their names, sizes or times of change
            differ from those of a prepared copy, that copy is replaced.
    """

    VERSION = tfds.core.Version("1.0.0")
    SHAPE: ClassVar[tuple[int, int, int]]

    def __init__(self, cache: Path, source: str, files: Iterable[Path] = ()) -> None:
        states = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
        self._source, self._folder = source, cache.resolve() / self.name / _digest(source)
        super().__init__(data_dir=self._folder / _digest(states), file_format="array_record")

    def is_prepared(self) -> bool:
        """The folder appears whole, by renaming. The base logs a warning when it is absent."""
        return self.data_path.exists()

    def records(self, read: Callable[[], Iterable[np.ndarray]], count: int) -> Records:
        """The prepared copy. If there is none, `read` gives its sequences, at most `count`."""
        if not self.is_prepared():
            self._folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self._folder.with_suffix(".lock")):  # hosts may share the cache
                if not self.is_prepared():
                    self._prepare(read, count)
        self.info.read_from_directory(self.data_dir)
        return self.as_data_source("sequences")

    def _prepare(self, read: Callable[[], Iterable[np.ndarray]], count: int) -> None:
        shutil.rmtree(self._folder)  # an outdated copy, or what a killed process left
        require_space(self._folder, count * math.prod(self.SHAPE), f"Preparing {self._source}")
        log.info("Preparing %s in %s", self._source, self._folder)
        self._read = read
        with contextlib.redirect_stdout(io.StringIO()):  # it announces a download of unknown size
            self.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )

    def _info(self) -> tfds.core.DatasetInfo:
        frames = tfds.features.Tensor(shape=self.SHAPE, dtype=np.uint8, encoding="bytes")
        return _LocalInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict({"frames": frames}),
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, Any]:
        return {"sequences": [self._examples]}

    def _examples(self) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        example = {}  # one for all: the writer holds on to every example until it has counted them
        sequences = tqdm(self._read(), Path(self._source).name, unit=" sequences", disable=None)
        for index, frames in enumerate(sequences):
            example["frames"] = frames
            yield index, example


class SevirVil(Part):
    """SEVIR's digital VIL at 3 km and 10 minutes, north up. 255 is missing."""

    SHAPE = (SEVIR.length, SIZE, SIZE)


class CikmRadar(Part):
    """One height of the CIKM AnalytiCup 2017 radar: dBZ = 95 p / 255 - 10. 255 is missing."""

    SHAPE = (CIKM.length, 101, 101)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
