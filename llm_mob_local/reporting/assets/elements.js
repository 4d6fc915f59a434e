// DOM builders. Strings become text nodes, so a name or a reason is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);

const getElement = (id) => document.getElementById(id);
