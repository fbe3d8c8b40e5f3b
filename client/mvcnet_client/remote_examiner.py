"""A gateway as the pipeline's examiner."""

from collections.abc import Sequence

from mvcnet.geometry import Region
from mvcnet.model import ServedModel
from mvcnet.pipeline import Findings
from mvcnet.schema import Diagnosis, Options
from mvcnet_client.form import Form, region_files
from mvcnet_client.session import Session


class RemoteExaminer:
    """Sends Regions to a gateway, and remembers its model until a reply shows another."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: ServedModel | None = None

    @property
    def manifest(self) -> ServedModel:
        """The gateway's model, as it was when it last answered."""
        return self._known or self.fetch_manifest()

    def fetch_manifest(self) -> ServedModel:
        """Ask the gateway which model it serves now."""
        self._known = manifest = self._session.ask(ServedModel, "GET", "/v1/model")
        return manifest

    def examine(self, regions: Sequence[Region], options: Options) -> Findings:
        """Have the gateway run its model on each Region."""
        reply = self.post_regions(regions, options, keep_going=True)
        if reply.model.fingerprint != self.manifest.fingerprint:
            self._known = None
        return Findings(reply.model, reply.lesions)

    def post_regions(
        self, regions: Sequence[Region], options: Options, keep_going: bool = False
    ) -> Diagnosis:
        """Post Regions for diagnosis. A report needs the patient, so none is asked for."""
        fields = options.model_dump(exclude_defaults=True)
        fields["include"] = [extra for extra in options.include if extra != "report"] or None
        fields["keep_going"] = keep_going or None
        form = Form(fields, regions=region_files(regions))
        return self._session.ask(Diagnosis, "POST", "/v1/diagnose", form=form)
