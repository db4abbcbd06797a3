"""Edits XML in place. ElementTree would rename prefixes, and drop the layout that keeps a diff readable."""

from xml.dom.minidom import Document, Element, Node, Text

from defusedxml.minidom import parseString

INDENT = "  "


class Editor:
    def __init__(self, xml: str) -> None:
        self._document: Document = parseString(xml)
        assert self._document.documentElement is not None
        self.root: Element = self._document.documentElement

    def xml(self) -> str:
        return self.root.toxml() + "\n"

    def children(self, parent: Element, tag: str, /, **attributes: str) -> list[Element]:
        named = (node for node in parent.childNodes if isinstance(node, Element) and node.tagName == tag)
        return [node for node in named if all(node.getAttribute(key) == value for key, value in attributes.items())]

    def child(self, parent: Element, tag: str, /, **attributes: str) -> Element:
        """The first that matches, made if there is none."""
        found = self.children(parent, tag, **attributes)
        return found[0] if found else self.add(parent, tag, **attributes)

    def add(self, parent: Element, tag: str, /, **attributes: str) -> Element:
        element = self._document.createElement(tag)
        self.set(element, **attributes)
        margin = "\n" + INDENT * _depth(parent)
        if isinstance(parent.lastChild, Text) and not parent.lastChild.data.strip():
            parent.removeChild(parent.lastChild)
        parent.appendChild(self._document.createTextNode(margin + INDENT))
        parent.appendChild(element)
        parent.appendChild(self._document.createTextNode(margin))
        return element

    def remove(self, element: Element) -> None:
        parent = element.parentNode
        assert isinstance(parent, Element)
        if isinstance(element.previousSibling, Text):
            parent.removeChild(element.previousSibling)
        parent.removeChild(element)

    def set(self, element: Element, /, **attributes: str) -> None:
        for key, value in attributes.items():
            element.setAttribute(key, value)

    def set_text(self, element: Element, text: str, /, **attributes: str) -> None:
        del element.childNodes[:]
        element.appendChild(self._document.createTextNode(text))
        self.set(element, **attributes)


def _depth(node: Node) -> int:
    return 1 + _depth(node.parentNode) if isinstance(node.parentNode, Element) else 0
