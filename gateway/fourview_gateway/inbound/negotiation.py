"""Which presentation contexts are accepted."""

from collections.abc import Sequence

from pydicom.uid import UID
from pynetdicom import build_context
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from fourview.pixels.decode import LOSSY_SYNTAXES, SYNTAXES


def choose_syntax(proposed: Sequence[UID]) -> UID | None:
    """Return the sender's first choice that we decode, since it may be unable to transcode.

    A lossy syntax is chosen only if no lossless one is proposed.
    """
    decodable = [syntax for syntax in proposed if syntax in SYNTAXES]
    return min(decodable, key=lambda syntax: syntax in LOSSY_SYNTAXES, default=None)


def accept_contexts(proposed: Sequence[PresentationContext]) -> list[PresentationContext]:
    """Cut each proposal down to our choice, and return the contexts that then accept it.

    Every storage class is taken, so that a PACS that routes whole studies never meets a failure.
    """
    classes = set()
    for context in proposed:
        service = uid_to_service_class(context.abstract_syntax or "")
        if service in (StorageServiceClass, VerificationServiceClass) and (
            syntax := choose_syntax(context.transfer_syntax)
        ):
            context.transfer_syntax = [syntax]
            classes.add(UID(context.abstract_syntax or ""))
    return [build_context(sop_class, list(SYNTAXES)) for sop_class in classes]
