"""The SDK's connection, and its calls that diagnose."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any, NoReturn, Self

from mvcnet.batch import Job, read_cohort
from mvcnet.geometry import Region
from mvcnet.marks import MarkSource
from mvcnet.model import Device, ServedModel
from mvcnet.scan import ScanSource
from mvcnet.schema import Diagnosis, Extra, HeldScan, MarkChoice, Options, PacsRequest, Source
from mvcnet_client.call_arguments import Lesions, Question, check_regions, listed
from mvcnet_client.cohorts import diagnose_without_loss
from mvcnet_client.gateway import Gateway, open_local
from mvcnet_client.library_calls import LibraryCalls
from mvcnet_client.notebook import make_showable, with_pictures
from mvcnet_client.remote_gateway import RETRIES, TIMEOUT_SECONDS, Connection, open_remote
from mvcnet_client.session import DEFAULT_URL

if TYPE_CHECKING:
    import pyarrow


class Client(LibraryCalls):
    """A connection to a gateway, or with `Client.local()` the model in this process.

    Threads may share one. `api_key` defaults to MVCNET_API_KEY. The timeout bounds each wait for
    the network.

    >>> with Client("http://localhost:8080") as client:
    ...     client.model()
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
        retries: int = RETRIES,
        ca_file: str | None = None,
    ) -> None:
        self._open(open_remote(Connection(url, api_key, timeout_seconds, retries, ca_file)))

    @classmethod
    def local(
        cls,
        *,
        model_repository: str | os.PathLike[str] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        device: Device | None = None,
    ) -> Self:
        """Load the model into this process, with no server. It has every call but the PACS's.

        The keywords replace the settings of the same names, such as MVCNET_DATA_DIR. By default it
        runs the shipped model, and shares the library of a gateway on this machine.

        >>> with Client.local() as client:
        ...     client.model()
        """
        named = {"model_repository": model_repository, "data_dir": data_dir, "device": device}
        settings: dict[str, Any] = {name: value for name, value in named.items() if value}
        if data_dir:
            settings["database_url"] = None  # which would come before the folder
        client = cls.__new__(cls)
        client._open(open_local(**settings))
        return client

    def _open(self, gateway: AbstractContextManager[Gateway]) -> None:
        self._cleanup = ExitStack()
        self._gateway = self._cleanup.enter_context(gateway)
        self.examiner = self._gateway.examiner  # for `mvcnet.pipeline`

    def close(self) -> None:
        """Close the connections, or the model. Leaving a `with` block does this too.

        >>> client.close()
        """
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A client cannot be copied or sent to another process. Open one there.")

    def model(self) -> ServedModel:
        """Fetch the served model's manifest, and what runs where.

        >>> manifest = client.model()
        >>> manifest.classes
        """
        return self._gateway.served_model()

    def diagnose(
        self,
        scan: ScanSource | HeldScan,
        lesions: Lesions = (),
        *,
        annotations: MarkSource | None = None,
        mark_names: Sequence[str] = (),
        diameter_mm: float | None = None,
        series_uid: str | None = None,
        upload: bool = False,
        similar: int = 5,
        include: Sequence[Extra] = (),
        similar_label: str | None = None,
        similar_source: Source | None = None,
        similar_min_diameter_mm: float | None = None,
        similar_max_diameter_mm: float | None = None,
        patient_key: str | None = None,
    ) -> Diagnosis:
        """Diagnose `lesions` of a scan, or those that the `annotations` files mark.

        The scan is read where it lies, and only the voxels around each lesion are sent, unless
        `upload` is true. `mark_names` picks marks by name, and `diameter_mm` serves marks that have
        no size. `similar` neighbours come back for each lesion: those that pass the `similar_*`
        filters and are not `patient_key`'s.

        A point anywhere in a lesion is enough, since the shipped model outlines and measures it.
        A lesion may also be a dict, and a scan a `ScanArray` or a SimpleITK or nibabel image.

        >>> lesion = Lesion(center_lps_mm=(-78, 18, 22))
        >>> result = client.diagnose("ct.zip", lesion, similar=3, include=["preview"])
        >>> result.lesions[0].probabilities
        >>> result.lesions[0].measured.volume_mm3
        """
        options = Options(
            similar=similar,
            include=include,  # type: ignore[arg-type]  # pydantic takes any sequence
            similar_label=similar_label,
            similar_source=similar_source,
            similar_min_diameter_mm=similar_min_diameter_mm,
            similar_max_diameter_mm=similar_max_diameter_mm,
            patient_key=patient_key,
        )
        choice = MarkChoice(mark_names=mark_names)  # type: ignore[arg-type]  # likewise
        choice.check_marks_given(annotations is not None)
        question = Question(
            listed(lesions),
            annotations,
            choice.mark_names,
            diameter_mm,
            series_uid,
            with_pictures(options),
        )
        if upload or isinstance(scan, HeldScan):
            diagnosis = self._gateway.diagnose_whole(scan, question)
        else:
            diagnosis = question.answer(self.examiner, scan)
        return make_showable(diagnosis, options, self._gateway)

    def diagnose_table(
        self,
        table: Any,
        *,
        scans: str | os.PathLike[str] | None = None,
        similar: int = 5,
        similar_label: str | None = None,
        similar_source: Source | None = None,
        similar_min_diameter_mm: float | None = None,
        similar_max_diameter_mm: float | None = None,
        workers: int = 1,
        progress: bool | None = None,
    ) -> "pyarrow.Table":  # noqa: UP037  (inspect.signature would look for the name)
        """Diagnose each row of a lesion table, and return the table with the results beside it.

        `table` is a path, a pandas or polars DataFrame, a pyarrow Table, a list of dicts or a dict
        of columns. Its paths count from `scans`; or else from the file's folder, or from the
        working directory. A row that fails has an `error`, and the others go on. `workers`
        processes share the scans. A bar shows the `progress` in a terminal or a notebook.

        Ctrl-C ends the call early: it returns the finished rows, and the others have the
        `error_code` "interrupted".

        >>> rows = [{"scan": "ct.zip", "x_mm": -78, "y_mm": 18, "z_mm": 22, "age": 61}]
        >>> table = client.diagnose_table(rows, similar=3)
        >>> table.select(["age", "probability_malignant", "volume_mm3", "similar_labels"])
        """
        options = Options(
            similar=similar,
            similar_label=similar_label,
            similar_source=similar_source,
            similar_min_diameter_mm=similar_min_diameter_mm,
            similar_max_diameter_mm=similar_max_diameter_mm,
        )
        cohort = read_cohort(table, scans)
        job = Job(self._gateway.served_model(), cohort.folder, options, with_vectors=True)
        return diagnose_without_loss(self._gateway, cohort, job, workers, progress).as_arrow()

    def diagnose_regions(self, regions: Sequence[Region], options: Options) -> Diagnosis:
        """Diagnose Regions that are already cut, from any scans.

        >>> from mvcnet.schema import Options
        >>> client.diagnose_regions([region], Options(similar=3))
        """
        check_regions(regions, options, Options)
        diagnosis = self._gateway.diagnose_regions(regions, with_pictures(options))
        return make_showable(diagnosis, options, self._gateway)

    def diagnose_in_pacs(
        self,
        name: str,
        *,
        study_uid: str,
        series_uid: str,
        lesions: Lesions = (),
        annotation_uid: str | None = None,
        mark_names: Sequence[str] = (),
        diameter_mm: float | None = None,
        store_report: bool = False,
        similar: int = 5,
        include: Sequence[Extra] = (),
        similar_label: str | None = None,
        similar_source: Source | None = None,
        similar_min_diameter_mm: float | None = None,
        similar_max_diameter_mm: float | None = None,
        patient_key: str | None = None,
    ) -> Diagnosis:
        """Have the gateway diagnose a series in the PACS that its settings call `name`.

        Give `lesions`, or the `annotation_uid` of a mark in the same study. `store_report` sends
        the report back to the PACS. The other keywords are those of `diagnose`.

        >>> client.diagnose_in_pacs("main", study_uid="1.2.3", series_uid="1.2.4", lesions=lesion)
        """
        request = PacsRequest(
            study_uid=study_uid,
            series_uid=series_uid,
            lesions=tuple(listed(lesions)),
            annotation_uid=annotation_uid,
            mark_names=mark_names,  # type: ignore[arg-type]  # pydantic takes any sequence
            diameter_mm=diameter_mm,
            store_report=store_report,
            similar=similar,
            include=include,  # type: ignore[arg-type]  # pydantic takes any sequence
            similar_label=similar_label,
            similar_source=similar_source,
            similar_min_diameter_mm=similar_min_diameter_mm,
            similar_max_diameter_mm=similar_max_diameter_mm,
            patient_key=patient_key,
        )
        diagnosis = self._gateway.diagnose_in_pacs(name, with_pictures(request))
        return make_showable(diagnosis, request, self._gateway)

    def hold_scan(self, scan: ScanSource) -> HeldScan:
        """Upload a whole scan once. The result stands for it in `diagnose` until it expires.

        >>> held = client.hold_scan("ct.zip")
        >>> client.diagnose(held, lesion)
        """
        return self._gateway.hold_scan(scan)

    def release_scan(self, scan: HeldScan) -> None:
        """Delete a held scan from the gateway before it expires.

        >>> client.release_scan(held)
        """
        self._gateway.release_scan(scan)
