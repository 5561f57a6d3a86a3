"""Read a study's answer from the API, or its report."""


def scores(study):
    return {side: breast["score"] for side, breast in study["breasts"].items()}


def flagged(study):
    return "".join(side for side, breast in study["breasts"].items() if breast["flagged"])


def used(study):
    return {view: {image["sop_uid"] for image in images} for view, images in study["views"].items()}


def predecessors(report):
    """The SOP Instance UIDs of the reports that this one replaces."""
    return [
        instance.ReferencedSOPInstanceUID
        for study in report.get("PredecessorDocumentsSequence", [])
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    ]


NO_SCORES = {"L": None, "R": None}
