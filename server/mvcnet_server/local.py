"""The gateway's own code without HTTP, for commands that are given no --server."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from mvcnet_server.inference import Diagnoser, Searchable, open_engine
from mvcnet_server.library.index import SearchIndex
from mvcnet_server.library.neighbours import Neighbours
from mvcnet_server.settings import load_settings


@contextmanager
def open_local_gateway() -> Iterator[Diagnoser]:
    """Open the model of the settings as an examiner in this process.

    It searches the site's library if there is one, and does not create one.
    """
    settings = load_settings()
    with ExitStack() as cleanup:
        engine = cleanup.enter_context(closing(open_engine(settings)))
        lesions: Searchable
        if settings.database_url or settings.library_file.exists():
            from mvcnet_server.library.library import Library

            lesions = library = cleanup.enter_context(closing(Library(settings, engine)))
            library.embed_pending()
        else:
            index = SearchIndex.with_reference(settings.model_repository, settings.device)
            lesions = Neighbours(index)
        yield Diagnoser(engine, lesions)
