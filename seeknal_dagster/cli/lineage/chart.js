// Draws the table cards and their edges, and handles zoom and selection.

function getVisibleRows(table) {
  const { columns } = table;
  const isShort = columns.length <= MAX_CARD_ROWS + 2;
  const highlighted = columns
    .filter((column) => highlights.has(column))
    .slice(0, 5 * MAX_CARD_ROWS);
  const pinned = new Set([...columns.slice(0, MAX_CARD_ROWS), ...highlighted, selected]);
  const visible =
    isShort || expanded.has(table) ? columns : columns.filter((column) => pinned.has(column));
  const hiddenCount = columns.length - visible.length;
  const toggleLabel = hiddenCount
    ? `${hiddenCount.toLocaleString("en")} more`
    : expanded.has(table) && "Show fewer";
  return {
    visible,
    toggleLabel,
    count: visible.length + Boolean(toggleLabel) + table.hasUnknownColumns,
  };
}

function createColumnRow(column, highlight, onclick) {
  const typeLabel = column.annotations.includes("unknown") ? "unknown" : column.type.toLowerCase();
  const title = `${column.table.id}.${column.name}`;
  return createButton(
    `row ${highlight}`,
    title,
    onclick,
    createElement("span", "", column.name),
    createElement("i", "", typeLabel),
  );
}

function createCard(table, rows, box, isDimmed) {
  const isMarked = ["opaque", "unknown", "no table"].includes(table.status);
  const kind = createElement(
    "small",
    "",
    table.kind,
    isMarked && createElement("span", "badge", table.status),
  );
  const name = createElement("b", "", getCaption(table) || table.id.slice(table.kind.length + 1));
  const createClickHandler = (item) => () => selectItem(item === selected ? null : item, item);
  const toggleRows = () => {
    if (!expanded.delete(table)) expanded.add(table);
    preserveScreenPosition(table, drawChart);
  };
  const card = createElement(
    "section",
    `card ${isMarked ? table.status : ""} ${highlights.get(table) ?? ""} ${isDimmed ? "dim" : ""}`,
    createButton("head", table.id, createClickHandler(table), kind, name),
    ...rows.visible.map((column) =>
      createColumnRow(column, highlights.get(column) ?? "", createClickHandler(column)),
    ),
    rows.toggleLabel && createButton("row more", "", toggleRows, rows.toggleLabel),
    table.hasUnknownColumns && createElement("div", "row more", "Any others are known after a run"),
  );
  const { x, y, height } = box;
  card.style.cssText = `left:${x}px;top:${y}px;width:${SIZE.width}px;height:${height}px`;
  return card;
}

function drawChart() {
  const involved = new Set([...highlights.keys()].map((item) => item.table ?? item));
  for (const [table, consumer] of possibleEdges) involved.add(table).add(consumer);
  const visible =
    selected && related.checked ? tables.filter((table) => involved.has(table)) : tables;
  const rows = new Map(visible.map((table) => [table, getVisibleRows(table)]));
  const getHeight = (table) => {
    const { count } = rows.get(table);
    return SIZE.header + count * SIZE.row + (count ? SIZE.footer : -1);
  };
  chart = { ...computeLayout(visible, getHeight), rows, cards: new Map() };
  for (const [table, box] of chart.boxes) {
    chart.cards.set(
      table,
      createCard(table, rows.get(table), box, selected && !involved.has(table)),
    );
  }
  getElement("cards").replaceChildren(...chart.cards.values());
  drawLinks(visible);
  setZoom(zoom);
}

// A collapsed column has the offset of its table's "more" row.
function getRowOffset(item) {
  if (!item.table) return SIZE.header / 2;
  const { visible } = chart.rows.get(item.table);
  const index = visible.indexOf(item);
  return SIZE.header + ((index < 0 ? visible.length : index) + 0.5) * SIZE.row;
}

function drawLinks(visible) {
  const paths = new Map();
  const addLink = (from, to, className) => {
    const [start, end] = [from, to].map((item) => chart.boxes.get(item.table ?? item));
    if (!paths.has(className)) paths.set(className, new Set());
    if (start && end)
      paths.get(className).add(buildPath(start, getRowOffset(from), end, getRowOffset(to)));
  };
  for (const table of visible)
    for (const parent of table.parents) addLink(parent, table, selected ? "dim" : "");
  for (const [table, consumer, highlight] of possibleEdges)
    addLink(table, consumer, `${highlight} possible`);
  for (const [item, highlight] of highlights) {
    if (highlight !== "downstream")
      for (const parent of item.parents) addLink(parent, item, "upstream");
    if (highlight !== "upstream")
      for (const child of item.children) addLink(item, child, "downstream");
  }
  getElement("links").replaceChildren(
    ...[...paths].map(([className, routes]) => {
      const path = document.createElementNS(getElement("links").namespaceURI, "path");
      path.setAttribute("class", className);
      path.setAttribute("d", [...routes].join(""));
      return path;
    }),
  );
}

function setZoom(scale) {
  zoom = Math.min(2, Math.max(0.05, scale));
  const { width, height } = chart;
  getElement("canvas").style.cssText =
    `width:${width}px;height:${height}px;transform:scale(${zoom})`;
  getElement("extent").style.cssText = `width:${width * zoom}px;height:${height * zoom}px`;
}

function toScreenPoint(x, y) {
  const { left, top } = getElement("extent").getBoundingClientRect();
  return { x: left + x * zoom, y: top + y * zoom };
}

function getScreenPosition(item) {
  const box = chart.boxes.get(item.table ?? item);
  return box && toScreenPoint(box.x + SIZE.width / 2, box.y + getRowOffset(item));
}

function getViewCenter() {
  const { left, top } = view.getBoundingClientRect();
  return { x: left + view.clientWidth / 2, y: top + view.clientHeight / 2 };
}

function scrollView(from, to) {
  if (from && to) view.scrollBy(from.x - to.x, from.y - to.y);
}

function preserveScreenPosition(item, change) {
  const before = getScreenPosition(item);
  change();
  scrollView(getScreenPosition(item), before);
}

function zoomAround(point, factor) {
  const corner = toScreenPoint(0, 0);
  const [x, y] = [(point.x - corner.x) / zoom, (point.y - corner.y) / zoom];
  setZoom(zoom * factor);
  scrollView(toScreenPoint(x, y), point);
}

const getFitZoom = () =>
  Math.min(1, view.clientWidth / chart.width, view.clientHeight / chart.height);

// `clicked` stays under the pointer and keeps the focus. Without it, `item` is centered.
function selectItem(item, clicked) {
  const anchor = clicked ?? selected;
  selected = item;
  search.value = "";
  updateHighlights();
  if (clicked || (anchor && !item)) preserveScreenPosition(anchor, drawChart);
  else drawChart();
  if (item && !clicked) scrollView(getScreenPosition(item), getViewCenter());
  if (clicked) {
    const table = clicked.table ?? clicked;
    const index = chart.rows.get(table).visible.indexOf(clicked) + 1;
    chart.cards.get(table).children[index].focus({ preventScroll: true });
  }
  renderPanel();
}
