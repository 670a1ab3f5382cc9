"""XML, without the parts of it that no topology needs."""

from xml.etree import ElementTree

from topologies.support.errors import InputError
from topologies.support.pasted import between

MAX_DEPTH = 64


class _ShallowTree(ElementTree.TreeBuilder):
    depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> ElementTree.Element:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"XML nested past the limit of {MAX_DEPTH} levels")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)


def parse(text: str, start: int) -> ElementTree.Element:
    """The root element of the XML that begins at `start`."""
    if "<!ENTITY" in text:
        raise InputError("XML entities (<!ENTITY) are refused: no file that synth reads needs them")
    body = between(text, start, ">").replace("\xa0", " ").strip()
    try:
        return ElementTree.fromstring(body, ElementTree.XMLParser(target=_ShallowTree()))
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, start)
        raise InputError(f"line {line}: not valid XML, or cut off: {str(error).partition(':')[0]}") from None
