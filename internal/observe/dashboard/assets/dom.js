// Builds elements. A string is always a text node, never markup.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes Names that start with "--" are CSS variables. */

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Returns an element of the page.
 * @template {Element} E
 * @param {string} id
 * @param {new () => E} type
 */
export function typed(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/** @param {string} id */
export const part = (id) => typed(id, HTMLElement);

/**
 * Gives an element these children. It keeps those that are the same, so that
 * focus and selection outlast a refresh and screen readers do not repeat them.
 * @param {string} id
 * @param {(Node | string)[]} children
 */
export function fill(id, ...children) {
  const parent = typed(id, Element);
  const present = [...parent.childNodes];
  children.forEach((child, i) => {
    const node = typeof child === "string" ? new Text(child) : child;
    if (i >= present.length) parent.append(node);
    else if (!node.isEqualNode(present[i])) present[i].replaceWith(node);
  });
  for (const extra of present.slice(children.length)) extra.remove();
}

/** @type {(id: string, rows: Node[], otherwise: string) => void} */
export function fillList(id, rows, otherwise) {
  fill(id, ...(rows.length > 0 ? rows : [html("li", { class: "quiet" }, otherwise)]));
}

/** @type {(text: string, tone?: string) => Node} */
export const line = (text, tone = "") => html("p", { class: tone }, text);
