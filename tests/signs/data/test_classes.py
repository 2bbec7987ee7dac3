"""Class name matching and the class catalog."""

from cloning.signs.data.classes import GTSRB_CATALOG, GTSRB_NAMES, find_class_indexes, get_class_catalog


def test_find_class_indexes_does_not_interpret_number_as_index():
    indexes = find_class_indexes(("stop", "No entry", "7"), ["1", "no_entry", "007", "STOP"])
    assert indexes.tolist() == [-1, 1, 2, 0]


def test_get_class_catalog_requires_all_gtsrb_names_in_order():
    assert get_class_catalog(list(GTSRB_NAMES)) is GTSRB_CATALOG
    for names in (GTSRB_NAMES[:-1], GTSRB_NAMES[::-1]):
        catalog = get_class_catalog(names)
        assert catalog.names == names
        assert not (catalog.mirror_labels or catalog.red_labels or catalog.is_synthesizable)
