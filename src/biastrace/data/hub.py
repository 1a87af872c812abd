"""Data sets from the Hugging Face hub or a `datasets` folder, kept as Parquet for offline jobs."""

from pathlib import Path
from typing import Any

from biastrace.core.errors import UserError
from biastrace.core.files import atomic, json_sha256, read_json, write_json
from biastrace.settings.sources import HubSource


def hub_files(source: HubSource, downloads: Path) -> tuple[dict[str, Path], str | None]:
    """A file for each split, and the revision that they came from. Fetched once."""
    key = json_sha256(source.model_dump(exclude={"pool"}))[:16]
    folder = downloads / f"hub-{key}"
    if not folder.is_dir():
        with atomic(folder) as scratch:
            scratch.mkdir()
            splits, revision = _load(source)
            for index, dataset in enumerate(splits.values()):
                _with_class_names(dataset).to_parquet(scratch / f"{index}.parquet", index=False)
            record = {"id": source.id, "revision": revision, "splits": list(map(str, splits))}
            write_json(record, scratch / "source.json")
    record = read_json(folder / "source.json")
    files = {name: folder / f"{index}.parquet" for index, name in enumerate(record["splits"])}
    return files, record["revision"]


def _load(source: HubSource) -> tuple[dict[str, Any], str | None]:
    import datasets
    from huggingface_hub import dataset_info

    revision = None
    try:
        if source.sha256 is None:
            revision = dataset_info(source.id, revision=source.revision).sha
            loaded = _load_dataset(source, revision)
        elif any(Path(source.id, name).exists() for name in ("dataset_dict.json", "state.json")):
            loaded = datasets.load_from_disk(source.id)
        else:
            loaded = _load_dataset(source, None)
    except Exception as error:  # `datasets` passes on the errors of many libraries
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"data.hub: could not load {source.id} ({reason}). Check the name, and that this "
            "machine has a network; or download the data set and give its folder as `id`."
        ) from error
    return (dict(loaded) if isinstance(loaded, dict) else {"train": loaded}), revision


def _load_dataset(source: HubSource, revision: str | None) -> Any:
    import datasets

    builder = datasets.load_dataset_builder(source.id, source.config, revision=revision)
    # By default `datasets` takes the texts "NA", "null" and "None" in a CSV file for missing.
    options = {"keep_default_na": False, "na_values": [""]} if builder.name == "csv" else {}
    return datasets.load_dataset(source.id, source.config, revision=revision, **options)


def _with_class_names(dataset: Any) -> Any:
    """A ClassLabel column holds indices, with −1 for a row that has no label."""
    frame = dataset.to_pandas()
    for column, feature in dataset.features.items():
        if names := getattr(feature, "names", None):
            frame[column] = frame[column].map(dict(enumerate(names)))
    return frame
