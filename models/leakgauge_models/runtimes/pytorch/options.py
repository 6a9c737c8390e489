"""The options of a torch module."""

from leakgauge_models.runtimes.pickles import PickleOptions


class TorchOptions(PickleOptions):
    """These include `allow_pickle`, since a .pt2 file may hold pickled parts."""

    weights: str | None = None  # a file with the module's state_dict
    preprocess: bool | None = None  # resize and scale images as the module's library records
    cropped: bool | None = None  # images come resized and cropped, and need only scaling
