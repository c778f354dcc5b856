// Builds the page. Strings only ever become text nodes, so a name or an id cannot become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

export const empty = (text) => html("p", { class: "empty" }, text);

// Leaves alone what has not changed, so that a selection or a tooltip outlives a refresh.
export function show(parent, ...children) {
  const fresh = fill(parent.cloneNode(), {}, children);
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}

// A column is [heading, class]. A cell is its content, or a finished <td>.
export function table(columns, rows) {
  const cell = (content, index) =>
    content?.tagName === "TD" ? content : html("td", { class: columns[index][1] ?? "" }, content);
  const headings = columns.map(([heading, kind = ""]) => html("th", { class: kind }, heading));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, headings)),
    html(
      "tbody",
      {},
      rows.map((row) => html("tr", {}, row.map(cell))),
    ),
  );
}
