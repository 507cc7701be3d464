"""The events of a cytometer's FCS file, as a matrix whose columns are named by their markers."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np


class Events:
    """Like an HDF5 dataset, it knows its shape and type from the header, and `events[()]` reads it."""

    def __init__(self, path: Path) -> None:
        self.path, header = path, _parse(path, only_text=True, use_header_offsets=True)
        self._lacks_offsets = "begindata" not in header.text
        self.shape = (header.event_count, header.channel_count)
        self.dtype = np.dtype(float if header.data_type.upper() == "D" else np.float32)
        self.names = _marker_names(header.pns_labels, header.pnn_labels)
        by_marker = next((name for name in self.names if name.lower() == "time"), None)
        self.clock = by_marker if header.time_index is None else self.names[header.time_index]
        """The name of the channel that says when each event was recorded."""

    def __getitem__(self, key: Any) -> np.ndarray:
        """On a linear scale, without the amplifier's gain."""
        # Some cytometers give the data's end as one byte too far. The number of events shows any worse fault.
        values = _parse(self.path, use_header_offsets=self._lacks_offsets, ignore_offset_error=True).as_array()
        if values.shape != self.shape:
            raise ValueError(f"Its header announces {self.shape[0]:,} events, but it holds {len(values):,}.")
        return values.astype(self.dtype, copy=False)[key]


def _parse(path: Path, **options: bool) -> Any:
    from flowio import FlowData
    from flowio.exceptions import FlowIOException

    with path.open("rb") as file:
        try:
            return FlowData(file, **options)
        except (FlowIOException, ValueError, LookupError, EOFError) as error:
            raise ValueError(f"FlowIO cannot read it as an FCS file ({type(error).__name__}: {error}).") from None


def _marker_names(markers: list[str], channels: list[str]) -> list[str]:
    """A channel without a marker goes by its own name. One marker may have several, as for area and height."""
    names = [marker.strip() or channel.strip() for marker, channel in zip(markers, channels, strict=True)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({own.strip()})" for name, own in zip(names, channels, strict=True)]
