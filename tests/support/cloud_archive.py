"""A stand-in for a cloud's DICOMweb service and its token service, on loopback.

It follows the services' own documents. Azure's conformance statement gives the answers to a store
and the pages of 100 results. The guide of AWS HealthImaging gives the search within a series and
the instances in a single part. RFC 6749 gives the token service.
"""

import base64
import email
import io
import json
import re
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlsplit

import pydicom
from pydicom import Dataset

from tests.support.mark_files import item

CLIENT = {"client_id": "the gateway", "client_secret": "oauth-secret:+/%ü", "scope": "dicom"}
_JSON = {"Content-Type": "application/dicom+json"}
_PATH = re.compile(r"/studies/([^/]+)(?:/series/([^/]+))?/(series|instances|metadata)(?:/(.+))?")


class CloudArchive(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.reset()

    def reset(self):
        self.files, self.headers = {}, {}  # by SOP instance UID
        self.calls = []  # method, path and Authorization of each
        self.scripted = []  # a pattern of calls, and the one answer that the next such call gets
        self.is_like_aws = False
        self.refused_modalities = set()
        self.tokens = None  # or those that are good now
        self.token_life = 3600

    def add(self, file):
        header = pydicom.dcmread(io.BytesIO(file), stop_before_pixels=True)
        self.files[header.SOPInstanceUID], self.headers[header.SOPInstanceUID] = file, header

    def answer(self, pattern, status, headers=None, body=b"", times=1):
        self.scripted += [(pattern, (status, headers or {}, body))] * times

    def count(self, pattern):
        return sum(bool(re.search(pattern, f"{method} {path}")) for method, path, _ in self.calls)

    def grant(self, proof, body):
        pair = base64.b64decode(proof.removeprefix("Basic ")).decode().split(":")
        if list(map(unquote_plus, pair)) != [CLIENT["client_id"], CLIENT["client_secret"]]:
            refusal = {"error": "invalid_client", "error_description": f"{pair} is unknown"}
            return 401, {}, json.dumps(refusal).encode()
        assert dict(parse_qsl(body.decode())) == {
            "grant_type": "client_credentials",
            "scope": "dicom",
        }
        token = f"granted-secret-{uuid.uuid4()}"
        self.tokens = {*(self.tokens or ()), token}
        granted = {"access_token": token, "token_type": "Bearer", "expires_in": self.token_life}
        return 200, {}, json.dumps(granted).encode()

    def get(self, url, accepted):
        if url.path == "/studies":
            return 204, {}, b""
        study, series, resource, uid = _PATH.fullmatch(url.path).groups()
        found = [
            header
            for header in self.headers.values()
            if header.StudyInstanceUID == study and series in (None, header.SeriesInstanceUID)
        ]
        if uid:
            return self._retrieve(uid, accepted)
        if resource == "metadata":
            return _listing(found) if found else (404, {}, b"")
        query = dict(parse_qsl(url.query))
        if resource == "series":
            found = list({header.SeriesInstanceUID: header for header in found}.values())
        elif self.is_like_aws and not series:
            return 404, {}, b""
        if "SOPInstanceUID" in query:
            found = [header for header in found if header.SOPInstanceUID == query["SOPInstanceUID"]]
        page = found[int(query.get("offset", 0)) :][:100]
        keys = ("SeriesInstanceUID", "Modality" if resource == "series" else "SOPInstanceUID")
        return _listing([item(**{key: header.get(key) for key in keys}) for header in page])

    def _retrieve(self, uid, accepted):
        if not self.is_like_aws:
            part = b"--x\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--x--" % self.files[uid]
            return 200, {"Content-Type": 'multipart/related; boundary="x"'}, part
        if not accepted.startswith("application/dicom"):
            return 406, {}, b""
        return 200, {"Content-Type": "application/dicom"}, self.files[uid]

    def store(self, content_type, body):
        message = email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body)
        answer = Dataset()
        answer.ReferencedSOPSequence, answer.FailedSOPSequence = [], []
        for part in message.get_payload():
            file = part.get_payload(decode=True)
            dataset = pydicom.dcmread(io.BytesIO(file))
            entry = item(ReferencedSOPInstanceUID=dataset.SOPInstanceUID)
            if dataset.SOPInstanceUID in self.files or dataset.Modality in self.refused_modalities:
                entry.FailureReason = 45070 if dataset.SOPInstanceUID in self.files else 43264
                answer.FailedSOPSequence.append(entry)
            else:
                self.add(file)
                answer.ReferencedSOPSequence.append(entry)
        status = (202 if answer.ReferencedSOPSequence else 409) if answer.FailedSOPSequence else 200
        return status, _JSON, answer.to_json().encode()


def _listing(datasets):
    listed = json.dumps([dataset.to_json_dict() for dataset in datasets]).encode()
    return (200, _JSON, listed) if datasets else (204, {}, b"")


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            answer = self._answer(self.server, body, self.headers["Authorization"] or "")
        if answer[0] is None:  # the connection is lost
            return
        status, headers, content = answer
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _answer(self, archive, body, proof):
        archive.calls.append((self.command, self.path, proof))
        for entry in archive.scripted:
            if re.search(entry[0], f"{self.command} {self.path}"):
                archive.scripted.remove(entry)
                if entry[1][0] is None:  # it does the work, and its answer never arrives
                    archive.store(self.headers["Content-Type"], body)
                return entry[1]
        if self.path == "/token":
            return archive.grant(proof, body)
        if archive.tokens is not None and proof.removeprefix("Bearer ") not in archive.tokens:
            return 401, {}, b""
        if self.command == "POST":
            return archive.store(self.headers["Content-Type"], body)
        return archive.get(urlsplit(self.path), self.headers["Accept"])

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass


@contextmanager
def running_cloud_archive():
    with CloudArchive() as archive:
        threading.Thread(target=archive.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield archive
        finally:
            archive.shutdown()
