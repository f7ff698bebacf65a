"""Single cells with their annotations: AnnData, MuData and Cell Ranger's output."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError
from omics_pymc.io import limits
from omics_pymc.io.headers import key
from omics_pymc.optional import optional

SUFFIXES = (".h5ad", ".h5mu", ".h5")
_MODALITIES = {"Gene Expression": "rna", "Antibody Capture": "prot", "Peaks": "atac"}


def open_annotated(path: Path) -> Any:
    """Open a file, or a folder from Cell Ranger. The ``X`` of a .h5ad or .h5mu stays on disk."""
    import h5py

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old encodings, which are read correctly
        if path.is_dir():
            return _cell_ranger_folder(path)
        with h5py.File(path) as file:
            limits.check_bytes(unpacked_size(file), limits.MAX_ANNOTATED_BYTES)
            if path.suffix.lower() == ".h5":
                return _cell_ranger_file(file)
            has_x = "X" in file
        if path.suffix.lower() == ".h5mu":
            return optional("mudata").read_h5mu(path, backed="r")
        data = optional("anndata").read_h5ad(path, backed="r" if has_x else None)
    if data.raw is not None and "_index" in data.raw.var:  # SeuratDisk does not mark it as one
        data.raw.var.index = pd.Index(data.raw.var.pop("_index")).rename(None)
    return data


def unpacked_size(file: Any) -> int:
    """The bytes that an HDF5 file's arrays would take in memory."""
    sizes: list[int] = []
    file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)


def _cell_ranger_file(file: Any) -> Any:
    from scipy import sparse

    # Before version 3 the group is named after the genome, and every feature is a gene.
    groups = [group for group in file.values() if "barcodes" in getattr(group, "keys", list)()]
    if len(groups) != 1:
        raise InputError("it does not hold one matrix from Cell Ranger. Save it as .h5ad")
    (group,) = groups
    names = group.get("features/name") or group["gene_names"]
    kinds = group.get("features/feature_type")
    parts = tuple(group[part][:] for part in ("data", "indices", "indptr"))
    matrix = sparse.csc_matrix(parts, shape=group["shape"][:])
    matrix.check_format()
    texts = (None if t is None else t.asstr("utf-8")[:] for t in (group["barcodes"], names, kinds))
    return _from_matrix(matrix, *texts)


def _cell_ranger_folder(folder: Path) -> Any:
    from scipy.io import mminfo, mmread

    def member(*names: str) -> Path:
        # GEO puts a sample's name in front, and Cell Ranger 2 compresses nothing.
        found = [p for p in folder.iterdir() if p.name.removesuffix(".gz").endswith(names)]
        if len(found) != 1:
            raise InputError(
                f"it is a folder with {len(found)} files named like {names[0]!r}. Give one "
                "sample's matrix.mtx, features.tsv and barcodes.tsv, or a table's own path"
            )
        return found[0]

    matrix = member("matrix.mtx")
    limits.check_bytes(16 * mminfo(matrix)[2], limits.MAX_ANNOTATED_BYTES)
    barcodes, features = (
        pd.read_csv(path, sep="\t", header=None, dtype="str", na_filter=False)
        for path in (member("barcodes.tsv"), member("features.tsv", "genes.tsv"))
    )
    names = features.get(1, features[0])
    return _from_matrix(mmread(matrix, spmatrix=True), barcodes[0], names, features.get(2))


def _from_matrix(matrix: Any, barcodes: Any, names: Any, kinds: Any = None) -> Any:
    """Make an AnnData of features by cells, or a MuData if the features are of several kinds."""
    if matrix.shape != (len(names), len(barcodes)):
        raise InputError(
            f"its matrix is {matrix.shape[0]:,} by {matrix.shape[1]:,}, but it names "
            f"{len(names):,} features and {len(barcodes):,} barcodes. Give the files of one run"
        )
    by_cell, names = matrix.T.tocsc(), np.asarray(names)
    kinds = np.full(len(names), "") if kinds is None else np.asarray(kinds)
    modalities = {}
    for kind in pd.unique(kinds):
        data = optional("anndata").AnnData(by_cell[:, kinds == kind])
        data.obs_names, data.var_names = list(barcodes), list(names[kinds == kind])
        data.var_names_make_unique()  # a few symbols stand for two genes
        modalities[_MODALITIES.get(kind, key(kind))] = data
    return data if len(modalities) == 1 else optional("mudata").MuData(modalities)
