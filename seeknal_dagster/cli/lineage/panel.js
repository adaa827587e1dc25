// Renders the side panel: the overview, the selection's details, or search results.

const createMutedText = (text) => text && createElement("p", "muted", text);

function renderList(heading, highlight, items) {
  if (!items.length) return [];
  const groups = Map.groupBy(items.slice(0, MAX_LIST_ITEMS), (item) => item.table ?? item);
  const lines = [...groups].flatMap(([table, members]) => [
    table !== selected &&
      createButton("table", "", () => selectItem(table), getCaption(table) || table.id),
    ...members
      .filter((item) => item.table)
      .map((item) => createColumnRow(item, "", () => selectItem(item))),
  ]);
  const overflowHint =
    items.length > MAX_LIST_ITEMS && createMutedText("Use the search to find the others.");
  return [
    createElement("h3", highlight, `${heading} (${items.length.toLocaleString("en")})`),
    ...lines,
    overflowHint,
  ];
}

function renderDetails() {
  const getHighlighted = (highlight) =>
    [...highlights.keys()].filter((item) => highlights.get(item) === highlight);
  const getPossible = (highlight, end) => [
    ...new Set(possibleEdges.filter((edge) => edge[2] === highlight).map((edge) => edge[end])),
  ];
  const links = [
    ...renderList("Comes from", "upstream", getHighlighted("upstream")),
    ...renderList("May come from", "upstream", getPossible("upstream", 0)),
    ...renderList("Feeds", "downstream", getHighlighted("downstream")),
    ...renderList("May feed", "downstream", getPossible("downstream", 1)),
  ];
  const description = selected.description && createElement("p", "", selected.description);
  if (!selected.table) {
    const summary = [
      createElement("h2", "", selected.id),
      createMutedText(selected.label),
      createMutedText(selected.position),
      description,
      createMutedText(selected.note),
    ];
    return [...summary, ...links, ...renderList("Columns", "", selected.columns)];
  }
  const derivation = selected.parents.length ? [selected.isCopy ? "copied" : "computed"] : [];
  return [
    createElement("h2", "", selected.name),
    createButton(
      "table",
      "",
      () => selectItem(selected.table),
      getCaption(selected.table) || selected.table.id,
    ),
    createMutedText(
      [selected.type, ...derivation, ...selected.annotations].filter(Boolean).join(" · "),
    ),
    description,
    createMutedText(selected.table.note),
    ...links,
  ];
}

function findMatches() {
  const query = search.value.trim().toLowerCase();
  const getName = (item) => (item.name ?? item.id).toLowerCase();
  const isMatch = (item) =>
    getName(item).includes(query) ||
    item.label?.toLowerCase().includes(query) ||
    (query.includes(".") &&
      item.table &&
      `${item.table.id}.${item.name}`.toLowerCase().includes(query) &&
      !getName(item.table).includes(query));
  const isExact = (item) => `.${getName(item)}`.endsWith(`.${query}`);
  return [...tables, ...columns].filter(isMatch).sort((a, b) => isExact(b) - isExact(a));
}

function renderOverview() {
  return [
    createElement(
      "h2",
      "",
      `${formatCount(tables.length, "table")}, ${formatCount(columns.length, "column")}`,
    ),
    createMutedText("Click a column to highlight where it comes from and what it feeds."),
    data.description && createElement("p", "description", data.description),
    createElement("h3", "", "Key"),
    createElement("p", "key upstream", "Comes from"),
    createElement("p", "key downstream", "Feeds"),
    createElement("p", "key downstream possible", "May feed: the consumer is not traced"),
    createElement("h3", "", "Navigation"),
    createMutedText(
      "Drag or scroll to move, and hold Ctrl while scrolling to zoom. Esc clears the selection.",
    ),
  ];
}

function renderPanel() {
  let lines = selected ? renderDetails() : renderOverview();
  if (search.value.trim()) {
    lines = renderList("Matches", "", findMatches());
    if (!lines.length) lines = [createMutedText("No table or column matches.")];
  }
  panel.replaceChildren(...lines.filter(Boolean));
  panel.scrollTop = 0;
}
