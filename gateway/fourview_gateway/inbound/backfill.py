"""Pull past studies from a PACS into a running gateway, which remembers what has been pulled."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

import httpx
from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt

from fourview.dicom.file import data_set
from fourview.errors import FourviewError
from fourview.pixels.decode import SYNTAXES
from fourview.system.progress import messages, progress
from fourview_gateway.peers import tls
from fourview_gateway.peers.addresses import Node
from fourview_gateway.peers.association import associate
from fourview_gateway.peers.stow import stow_request
from fourview_gateway.settings import Settings
from fourview_gateway.state.spool import OutOfResourcesError

_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{service}" for service in "123")  # Study Root
_PENDING = (0xFF00, 0xFF01)
_GET_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForPresentation,
    uid.ComputedRadiographyImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.BreastTomosynthesisImageStorage,
)
_GET_OTHERS = (
    uid.KeyObjectSelectionDocumentStorage,
    uid.ComprehensiveSRStorage,
    uid.EnhancedSRStorage,
    uid.BasicTextSRStorage,
    uid.MammographyCADSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.EncapsulatedPDFStorage,
)


@dataclass
class PullCounts:
    pulled: int = 0
    pulled_before: int = 0
    failed: int = 0


class StudyPuller:
    """Finds studies in a PACS, and has them sent to the gateway at a set rate."""

    def __init__(self, pacs: Node, settings: Settings, gateway_url: str | None = None) -> None:
        self._pacs, self._settings = pacs, settings
        url = gateway_url or settings.http_url
        token = (
            {"Authorization": f"Bearer {settings.http_token.get_secret_value()}"}
            if settings.http_token
            else {}
        )
        self._gateway = httpx.Client(
            base_url=url, headers=token, timeout=120, verify=tls.client_context(settings), trust_env=False
        )

    def find(self, first: date | None, last: date, accessions: Sequence[str]) -> list[str]:
        """Return the studies' UIDs. Each day is a query, since archives silently cap their answers."""
        days = [first + timedelta(n) for n in range((last - first).days + 1)] if first else []
        queries = [{"StudyDate": f"{day:%Y%m%d}", "ModalitiesInStudy": "MG"} for day in days]
        queries += [{"AccessionNumber": accession} for accession in accessions]
        found = []
        with associate(self._pacs, self._settings, [build_context(_FIND)]) as association:
            for keys in progress(queries, "Searching"):
                matches = list(
                    self._matches(association.send_c_find(_query(StudyInstanceUID="", **keys), _FIND))
                )
                if accession := keys.get("AccessionNumber"):  # the archive reads * and ? as wildcards
                    matches = [
                        m for m in matches if m.get("AccessionNumber", "").upper() == accession.upper()
                    ]
                    if not matches:
                        messages.print(f"No study has the accession number {accession}")
                found += [str(match.StudyInstanceUID) for match in matches]
        return list(dict.fromkeys(found))

    def pull(
        self, study_uids: Sequence[str], method: Literal["move", "get"], per_minute: float
    ) -> PullCounts:
        counts, next_at = PullCounts(), 0.0
        for study_uid in progress(study_uids, "Pulling studies"):
            while (advice := self._tell_gateway(study_uid)) == "wait":
                time.sleep(1)
            if advice == "pulled":
                counts.pulled_before += 1
                continue
            time.sleep(max(next_at - time.monotonic(), 0))
            next_at = time.monotonic() + 60 / per_minute
            retrieve = self._move if method == "move" else self._get
            status = retrieve(_query(StudyInstanceUID=study_uid))
            if status.get("Status") == 0 and not status.get("NumberOfFailedSuboperations"):
                self._tell_gateway(study_uid, pulled=True)
                counts.pulled += 1
            else:
                messages.print(f"Study {study_uid} did not come whole: {self._explain(status)}")
                counts.failed += 1
        return counts

    def _matches(self, answers: Iterator[tuple[Dataset, Dataset | None]]) -> Iterator[Dataset]:
        for status, match in answers:
            if status.get("Status") in _PENDING and match:
                yield match
            elif status.get("Status") != 0:
                raise FourviewError(f"the C-FIND failed: {self._explain(status)}")

    def _move(self, query: Dataset) -> Dataset:
        with associate(self._pacs, self._settings, [build_context(_MOVE)]) as association:
            association.dimse_timeout = association.network_timeout = 10 * self._settings.network_seconds
            return list(association.send_c_move(query, self._settings.ae_title, _MOVE))[-1][0]

    def _get(self, query: Dataset) -> Dataset:
        """Retrieve with C-GET. Each syntax has its own context, so that the archive need not transcode."""
        contexts = [build_context(_GET), *(build_context(sop_class) for sop_class in _GET_OTHERS)]
        contexts += [build_context(sop_class, syntax) for sop_class in _GET_CLASSES for syntax in SYNTAXES]
        roles = [build_role(sop_class, scp_role=True) for sop_class in (*_GET_CLASSES, *_GET_OTHERS)]
        handlers = [(evt.EVT_C_STORE, self._forward)]
        with associate(self._pacs, self._settings, contexts, handlers, ext_neg=roles) as association:
            return list(association.send_c_get(query, _GET))[-1][0]

    def _forward(self, event: evt.Event) -> int:
        headers, body = stow_request(event.encoded_dataset())
        response = self._gateway.post("/dicom-web/studies", headers=headers, content=body)
        return 0 if response.status_code == 200 else OutOfResourcesError.status

    def _tell_gateway(self, study_uid: str, pulled: bool = False) -> str:
        """Tell the gateway that a study is about to be pulled, or has been, and return its advice."""
        try:
            response = self._gateway.put("/api/backfills", params={"study_uid": study_uid, "pulled": pulled})
            return str(response.raise_for_status().json())
        except httpx.HTTPError as error:
            cause = str(error).partition("\n")[0]
            raise FourviewError(
                f"backfill needs a running gateway at {self._gateway.base_url}: {cause}"
            ) from None

    def _explain(self, status: Dataset) -> str:
        if "Status" not in status:
            return f"{self._pacs} stopped answering"
        hint = (
            f"; does it know {self._settings.ae_title} as a destination?" if status.Status == 0xA801 else ""
        )
        return f"{self._pacs} answers with status 0x{status.Status:04X}{hint}"


def _query(**keys: str) -> Dataset:
    return data_set(QueryRetrieveLevel="STUDY", **keys)
