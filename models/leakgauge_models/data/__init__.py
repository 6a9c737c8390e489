"""Labelled records, from a data set's name, a table, an image folder or an .npz file."""

from leakgauge_models.data.dataset import Dataset
from leakgauge_models.data.loading import beside, load_auxiliary, load_data
from leakgauge_models.data.schema import TableOptions, TableSchema
