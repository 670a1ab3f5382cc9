"""Readers of the files in which users hold their networks. A format is recognised by its content."""

from topologies.readers import graphs, xml_text
from topologies.readers.recognition import read

__all__ = ["graphs", "read", "xml_text"]
