"""What help() and an editor show of the SDK."""

import asyncio
import doctest
import inspect
import pydoc
from contextlib import ExitStack

import pytest

from mvcnet.schema import Labelling, Options, PacsRequest
from mvcnet_client import AsyncClient, Client, Diagnosis, Lesion, RequestError
from mvcnet_server.demo.process import running_gateway

CALLS = [name for kind in Client.__mro__ for name in vars(kind) if not name.startswith("_")]
CALLS.remove("local")  # it makes a client


@pytest.mark.parametrize("name", CALLS)
def test_each_call_spells_out_its_keywords_and_result_and_has_an_example(name):
    blocking, awaited = getattr(Client, name), getattr(AsyncClient, name)
    signature = inspect.signature(blocking)
    assert inspect.signature(awaited) == signature
    assert inspect.iscoroutinefunction(awaited)
    assert "*" not in str(signature).replace(" *,", "")
    assert signature.return_annotation is not signature.empty
    assert f"client.{name}(" in blocking.__doc__.partition(">>>")[2]
    assert f"await client.{name}(" in awaited.__doc__.partition(">>>")[2]


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_the_keywords_are_the_fields_of_the_api(kind):
    for call, model in ((kind.diagnose, Options), (kind.diagnose_in_pacs, PacsRequest)):
        parameters = inspect.signature(call).parameters
        for name, field in model.model_fields.items():
            default = inspect.Parameter.empty if field.is_required() else field.default
            assert parameters[name].default == default
        assert inspect.signature(call).return_annotation is Diagnosis
    for call in (kind.add_lesions, kind.relabel_lesion):
        assert Labelling.model_fields.keys() <= inspect.signature(call).parameters.keys()
    assert "similar_label: str | None = None" in pydoc.render_doc(kind)


def test_an_unknown_keyword_is_a_type_error_and_a_wrong_value_a_refusal():
    with Client() as client:
        with pytest.raises(TypeError, match="simliar"):
            client.diagnose("ct/", simliar=3)
        with pytest.raises(RequestError, match="similar"):
            client.diagnose("ct/", similar=101)
    with pytest.raises(TypeError, match="simliar"):
        asyncio.run(AsyncClient().diagnose("ct/", simliar=3))


@pytest.mark.parametrize("is_local", [False, True])
def test_the_examples_that_need_no_pacs_run(chest, tmp_path, monkeypatch, is_local):
    (tmp_path / "ct.zip").symlink_to(chest)
    monkeypatch.chdir(tmp_path)
    later = ["diagnose_regions", "add_regions", "erase_lesion", "close"]  # they use earlier results
    order = [name for name in CALLS if name not in (*later, "diagnose_in_pacs")] + later
    with ExitStack() as cleanup:
        gateway = None if is_local else cleanup.enter_context(running_gateway(tmp_path))
        client = cleanup.enter_context(Client(gateway.url) if gateway else Client.local())
        names = {"client": client, "Lesion": Lesion}
        for name in order:
            for example in doctest.DocTestParser().get_examples(getattr(Client, name).__doc__):
                exec(example.source, names)
    assert names["result"].lesions[0].label == "malignant"
    assert names["hamartomas"] == [names["stored"]]
