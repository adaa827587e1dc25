// Binds the controls, and draws the initial view.

search.oninput = renderPanel;
search.onkeydown = (event) => {
  const first = event.key === "Enter" && search.value.trim() && findMatches()[0];
  if (first) selectItem(first);
};
related.onchange = () => selectItem(selected);
getElement("zoom-out").onclick = () => zoomAround(getViewCenter(), 1 / 1.25);
getElement("zoom-in").onclick = () => zoomAround(getViewCenter(), 1.25);
getElement("fit").onclick = () => setZoom(getFitZoom());
view.addEventListener(
  "wheel",
  (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomAround({ x: event.clientX, y: event.clientY }, event.deltaY < 0 ? 1.1 : 1 / 1.1);
  },
  { passive: false },
);
view.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse")
    view.scrollBy(-event.movementX, -event.movementY);
};
document.onkeydown = (event) => {
  if (event.key === "Escape") selectItem(null);
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
};

related.checked = tables.length > 20;
const focus = data.focus && { tables, columns }[data.focus[0]][data.focus[1]];
selectItem(focus);
setZoom(Math.max(getFitZoom(), 0.7));
if (tables.length) scrollView(getScreenPosition(focus ?? tables[0]), getViewCenter());
