// The page's data and selection state, and shared DOM helpers.
// Project text is inserted only as text nodes and attribute values, never as HTML.

const MAX_CARD_ROWS = 10;
const MAX_LIST_ITEMS = 600;
const getElement = (id) => document.getElementById(id);
const [view, panel, search, related] = ["view", "panel", "search", "related"].map(getElement);

const data = JSON.parse(getElement("data").textContent);
const tables = data.tables.map((table) => ({ ...table, columns: [], children: [] }));
const columns = data.columns.map(
  ([table, name, type, description, isCopy, annotations, parents]) => ({
    table: tables[table],
    name,
    type,
    description,
    isCopy,
    annotations,
    parents,
    children: [],
  }),
);
for (const items of [tables, columns]) {
  for (const item of items) {
    item.parents = item.parents.map((index) => items[index]);
    for (const parent of item.parents) parent.children.push(item);
    item.table?.columns.push(item);
  }
}

const expanded = new Set();
let selected = null;
let highlights = new Map(); // table or column -> selected, upstream or downstream
let possibleEdges = []; // [table, a consumer that may use its highlighted column, highlight]
let chart = null;
let zoom = 1;

function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

function createButton(className, title, onclick, ...children) {
  return Object.assign(createElement("button", className, ...children), { title, onclick });
}

const formatCount = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const getCaption = ({ label, id }) =>
  label && label + (id.match(/(?<!:):(?!result$)\w+$/)?.[0] ?? "");
const isUntraced = (column) =>
  column.annotations.some((text) => text === "opaque" || text === "unknown");

function updateHighlights() {
  highlights = new Map(selected ? [[selected, "selected"]] : []);
  possibleEdges = [];
  if (!selected) return;
  for (const [side, highlight] of [
    ["parents", "upstream"],
    ["children", "downstream"],
  ]) {
    const reached = new Set([selected]);
    for (const item of reached) for (const next of item[side]) reached.add(next);
    for (const item of reached) if (item !== selected) highlights.set(item, highlight);
    if (!selected.table) continue;
    const endColumns = [...reached].filter(
      (column) => highlight === "downstream" || isUntraced(column),
    );
    for (const table of new Set(endColumns.map((column) => column.table))) {
      if (highlight === "upstream")
        possibleEdges.push(...table.parents.map((parent) => [parent, table, highlight]));
      else
        possibleEdges.push(
          ...table.children
            .filter((child) => child.hasUntracedInputs)
            .map((child) => [table, child, highlight]),
        );
    }
  }
}
