"""XML parsing for GPX, TCX and KML. Nothing that a document refers to is opened or fetched."""

lazy from lxml import etree

from contra_db.errors import InputError
from contra_db.ingest.readers.base import (
    SourceFile,
    make_corrupt_file_error,
    make_encoding_error,
    read_document,
)

_CHUNK_BYTES = 1 << 22  # Ctrl-C is handled between chunks

type Element = etree._Element


def parse_xml(file: SourceFile, encoding: str | None) -> Element:
    """Return the root element. The parser decodes the document as it declares, unless `encoding` is set."""
    content = read_document(file).lstrip()
    parser = etree.XMLParser(
        encoding=encoding and "utf-8",
        resolve_entities=False,
        huge_tree=True,  # allows a list of coordinates of over 10 MB
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        if encoding:  # libxml2 does not know all of Python's codecs
            content = content.decode(encoding).encode()
        for offset in range(0, len(content), _CHUNK_BYTES):
            parser.feed(content[offset : offset + _CHUNK_BYTES])
        root = parser.close()
    except UnicodeError as error:
        raise make_encoding_error(file, str(encoding)) from error
    except etree.XMLSyntaxError as error:
        if error.code in (etree.ErrorTypes.ERR_INVALID_ENCODING, etree.ErrorTypes.ERR_UNSUPPORTED_ENCODING):
            raise make_encoding_error(file, "it declares") from error
        raise make_corrupt_file_error(file, "XML", ValueError(error.msg)) from error
    doctype = root.getroottree().docinfo.internalDTD
    if doctype is not None and (doctype.entities() or next(root.iter(etree.Entity), None) is not None):
        raise InputError(f"{file.name} has XML entities, which are never expanded; remove every entity.")
    return root


def get_text(element: Element | None) -> str | None:
    """Return an element's text without surrounding whitespace, or None if there is none."""
    return None if element is None else (element.text or "").strip() or None
