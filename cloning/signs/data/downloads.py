"""Downloads GTSRB from its authors' server into the cache."""

from pathlib import Path

from cloning.files.archives import extract_to_cache
from cloning.files.download import download_file
from cloning.files.paths import get_cache_directory

GTSRB_URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
GTSRB_MD5 = {
    "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
}


def fetch_gtsrb() -> list[Path]:
    """Return the extracted directory of each archive, downloading those that are not in the cache."""
    directories = []
    for file_name, md5 in GTSRB_MD5.items():
        archive_path = get_cache_directory() / "downloads" / file_name
        if not archive_path.exists():
            archive_path = download_file(GTSRB_URL + file_name, archive_path, md5)
        directories.append(extract_to_cache(archive_path))
    return directories
