"""Bring the header of a version 1 model, which has exactly two views, up to version 2."""

import re
from typing import Any

Json = dict[str, Any]

_CHANNEL_LINE = re.compile(r"Channel (.*): weight|Dropped, as they didn't help: (.*)")


def from_version_1(old: Json) -> Json:
    """The same model. Its arrays keep their names."""
    probe_view, gallery_view = old["views"]
    pairs = (probe_view, probe_view), (probe_view, gallery_view), (gallery_view, gallery_view)
    account = old["account"]
    if account is not None:
        account = {**account, "figures": {probe_view: (account["before"], account["after"])}}
    # A model that was trained on given landmarks, or that may have no detector at hand, takes
    # them as they are.
    choices = account["choices"] if account else ()
    exact = (
        any(line.startswith("Landmarks came") for line in choices)
        if account
        else not old["networks"]
    )
    return {
        "locator": old["locator"] and {**old["locator"], "exact": exact},
        "encoders": [_encoder(old, side) for side in (0, 1)],
        "projections": [channel["projection"] for channel in old["channels"]],
        "calibrations": [
            {"views": pair, **each} for pair, each in zip(pairs, old["calibrations"], strict=False)
        ],
        "plain_calibrations": [],
        "account": account,
        "features": [_feature(old, name) for name in _features_asked_for(old)],
        "method": account["method"] if account else "auto",
    }


def _encoder(old: Json, side: int) -> Json:
    channels = [
        {**channel, "feature": _feature(old, channel["features"][side]), "projection": number}
        for number, channel in enumerate(old["channels"])
    ]
    floors = old["crowding"]
    return {
        "view": old["views"][side],
        "channels": channels,
        "normaliser": {"axes": f"crowding/{side}", "floor": floors[side]} if floors else None,
        "embedding": None,
    }


def _feature(old: Json, name: str) -> Json:
    arrays = {"aligning": "restorer/aligning", "sharpening": "restorer/sharpening"}
    restorer = None if old["restorer"] is None else {"eyes": old["restorer"], **arrays}
    # A layer that training dropped has no digest of its own, but its file has.
    by_file = {layer.partition(":")[2]: digest for layer, digest in old["networks"].items()}
    shared = {name: by_file[file]} if (file := name.partition(":")[2]) in by_file else {}
    return {
        "name": name,
        "networks": shared | old["networks"],
        "restorer": restorer,
        "encoders": [],
    }


def _features_asked_for(old: Json) -> list[str]:
    """Version 1 keeps these only in the words of its account."""
    if old["account"] is None:
        return [old["channels"][0]["features"][0]]
    names = [old["account"]["plain_features"]]
    for line in old["account"]["choices"]:
        if found := _CHANNEL_LINE.match(line):
            names += [found[1]] if found[1] else found[2].split(", ")
    return list(dict.fromkeys(names))
