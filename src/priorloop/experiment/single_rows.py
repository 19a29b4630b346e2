"""A live model's path for one row at a time."""

from priorloop.data.encoders import Cells, Encoder
from priorloop.models.features import TableFeatures
from priorloop.posteriors import KalmanPosterior, Posterior
from priorloop.posteriors.row_filter import RowFilter, Vector


class SingleRows(RowFilter):
    """A filter that keeps the latest row's features, since a row that was predicted is often learnt next."""

    _latest: tuple[Encoder, object, Vector] | None = None

    @classmethod
    def of(cls, network: Posterior) -> "SingleRows | None":
        if isinstance(network, KalmanPosterior) and isinstance(network.hidden_layer, TableFeatures):
            return cls(network, network.hidden_layer)
        return None

    def features_of(self, encoder: Encoder, cells: Cells) -> Vector:
        content = None if cells.words or cells.embedded else (cells.numbers.dtype, cells.numbers.tobytes())
        if not (content and self._latest and self._latest[0] is encoder and self._latest[1] == content):
            self._latest = encoder, content, self.features(encoder.encode(cells).numpy()[0])
        return self._latest[2]
