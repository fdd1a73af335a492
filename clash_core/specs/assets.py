"""Decides which asset of a round satisfies a check, by the rules of the harness's effect checker."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

_GENERATED_SUFFIX = re.compile(r"_\d{8}_\d{6}|_r\d+")  # a timestamp or a round number
_REPEATED_PLATFORM = re.compile(r"^([^/_]+)_\1/")


class AssetCatalog:
    """The assets (files that an agent opens by id, such as charts) of one round. Its methods ignore the case of ids.

    They are the entries of `asset_manifest.json` in `initial_state`, and `visible_ids`. `anchors` lists, by lowercase
    asset id, the other ids whose checks that asset satisfies. A base id is an id without the timestamps, round numbers
    and other parts that `_to_base_id` removes.
    """

    def __init__(
        self, initial_state: Mapping[str, Any], visible_ids: Sequence[str], anchors: Mapping[str, Any]
    ) -> None:
        self.entries_by_id = {str(entry["id"]).strip(): entry for entry in _get_manifest_entries(initial_state)}
        self._entries = {asset_id.lower(): entry for asset_id, entry in self.entries_by_id.items()}
        self._anchors = anchors
        self._known_ids = self._entries.keys() | {asset_id.lower() for asset_id in visible_ids}
        ids_without_file = {
            asset_id
            for asset_id, entry in self._entries.items()
            if entry.get("path") and self.get_asset_path(asset_id) not in initial_state
        }
        self._openable_ids = self._known_ids - ids_without_file
        self._ids_by_base_id = defaultdict(list)
        for asset_id in self._known_ids:
            self._ids_by_base_id[_to_base_id(asset_id)].append(asset_id)

    def get_asset_path(self, asset_id: str) -> str:
        """Return the key of the file of `asset_id` in the initial state, such as "assets/chart.png".

        The file need not exist. If the manifest gives no path, the result is "assets/None".
        """
        relative_path = str(self._entries.get(asset_id.lower(), {}).get("path")).strip()
        return posixpath.normpath(f"assets/{relative_path}")

    def satisfies_check(self, opened_id: str, expected_id: str) -> bool:
        """Return whether opening `opened_id` satisfies a check for `expected_id`.

        `opened_id` must equal `expected_id` or its `platform_id` in the manifest, have its path, or have it as an
        anchor. If no asset has `expected_id`, `opened_id` may instead be the only id with the same base id.
        """
        opened_id = opened_id.lower()
        expected_id = expected_id.lower()
        opened_entry = self._entries.get(opened_id, {})
        expected_entry = self._entries.get(expected_id, {})
        if opened_id in (expected_id, str(expected_entry.get("platform_id") or expected_id).lower()):
            return True
        expected_path = expected_entry.get("path")
        if expected_path and str(expected_path).lower() == str(opened_entry.get("path")).lower():
            return True
        for anchors in (self._anchors.get(opened_id), opened_entry.get("anchor_ids")):
            if isinstance(anchors, list) and any(str(anchor).lower() == expected_id for anchor in anchors):
                return True
        return self._find_base_id_matches(expected_id) == [opened_id]  # of several matches, one may be outdated

    def explain_unsatisfiable(self, expected_id: str, *, exact: bool) -> str:
        """Return a clause that says why no asset satisfies a check for `expected_id`, or "" if one does.

        An asset whose file is missing does not count. With `exact`, only an asset with that id counts.
        """
        if expected_id.lower() in self._openable_ids:
            return ""
        if not exact:
            if any(self.satisfies_check(asset_id, expected_id) for asset_id in self._openable_ids):
                return ""
            match_count = len(self._find_base_id_matches(expected_id.lower()))
            if match_count > 1:
                return f"which could be any of {match_count} assets, so the check can never pass"
        return "which the round lacks"

    def _find_base_id_matches(self, expected_id: str) -> list[str]:
        """Return the ids with the same base id as the lowercase `expected_id`, or [] if an asset has that very id."""
        return [] if expected_id in self._known_ids else self._ids_by_base_id.get(_to_base_id(expected_id), [])


def _get_manifest_entries(initial_state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the entries of the asset manifest that have an id. A malformed manifest has none."""
    manifest = initial_state.get("asset_manifest.json")
    entries = manifest.get("assets") if isinstance(manifest, dict) else None
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict) and entry.get("id")]


def _to_base_id(asset_id: str) -> str:
    """Return `asset_id` without timestamps, round numbers, a repeated platform prefix and a "_chart" suffix.

    Slashes become underscores.
    """
    base_id = _GENERATED_SUFFIX.sub("", asset_id)
    return _REPEATED_PLATFORM.sub(r"\1_", base_id).replace("/", "_").removesuffix("_chart")
