"use strict";
// Lays out tables in layers from left to right. An edge that skips a layer gets a lane (a dummy
// box) in it, so that it is never drawn behind an unrelated table.

const SIZE = { width: 216, header: 48, row: 22, footer: 6, columnGap: 64, rowGap: 22, margin: 32 };

function computeLayout(tables, getHeight) {
  const boxes = new Map();
  const layers = [];
  const addBox = (box) => ((layers[box.layer] ??= []).push(box), box);
  const visible = new Set(tables);
  const filterVisible = (others) => others.filter((other) => visible.has(other));
  const getMaximum = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

  const depth = new Map();
  for (const table of tables) {
    depth.set(
      table,
      getMaximum(filterVisible(table.parents).map((parent) => depth.get(parent) + 1)),
    );
  }
  for (const table of tables) {
    const childDepths = filterVisible(table.children).map((child) => depth.get(child));
    const isRoot = depth.get(table) === 0 && childDepths.length > 0;
    const layer = isRoot ? Math.min(...childDepths) - 1 : depth.get(table);
    const box = addBox({
      layer,
      height: getHeight(table),
      predecessors: [],
      successors: [],
      lanes: [],
    });
    boxes.set(table, box);
    for (const parent of filterVisible(table.parents))
      linkBoxes(extendLanes(boxes.get(parent), layer - 1), box);
  }

  function linkBoxes(left, right) {
    left.successors.push(right);
    right.predecessors.push(left);
  }

  function extendLanes(box, layer) {
    while (box.layer + box.lanes.length < layer) {
      const lane = addBox({
        layer: box.layer + box.lanes.length + 1,
        height: 0,
        predecessors: [],
        successors: [],
      });
      linkBoxes(box.lanes.at(-1) ?? box, lane);
      box.lanes.push(lane);
    }
    return box.lanes[layer - box.layer - 1] ?? box;
  }

  layers.forEach((layer) => alignLayer(layer, "predecessors"));
  for (let sweep = 0; sweep < 2; sweep++) {
    layers.toReversed().forEach((layer) => alignLayer(layer, "successors"));
    layers.forEach((layer) => alignLayer(layer, "predecessors"));
  }
  const allBoxes = layers.flat();
  const top = allBoxes.reduce((minimum, box) => Math.min(minimum, box.y), Infinity);
  for (const box of allBoxes) {
    box.x = SIZE.margin + box.layer * (SIZE.width + SIZE.columnGap);
    box.y = Math.round(box.y - top + SIZE.margin);
  }
  return {
    boxes,
    width: getMaximum(allBoxes.map((box) => box.x + SIZE.width)) + SIZE.margin,
    height: getMaximum(allBoxes.map((box) => box.y + box.height)) + SIZE.margin,
  };
}

// Aligns each box vertically with its neighbors on `side`. Overlapping boxes move as one block.
function alignLayer(layer, side) {
  const getCenter = (box) => box.y + Math.min(box.height, 300) / 2;
  for (const box of layer) {
    const meanCenter =
      box[side].reduce((sum, other) => sum + getCenter(other), 0) / box[side].length;
    box.y = box[side].length ? meanCenter - Math.min(box.height, 300) / 2 : (box.y ?? 0);
  }
  layer.sort((a, b) => getCenter(a) - getCenter(b));
  const blocks = [];
  for (const box of layer) {
    let block = { boxes: [box], y: box.y, height: box.height + SIZE.rowGap };
    while (blocks.length && blocks.at(-1).y + blocks.at(-1).height > block.y) {
      const previous = blocks.pop();
      const weight = block.boxes.length / (previous.boxes.length + block.boxes.length);
      previous.y += (block.y - previous.height - previous.y) * weight;
      previous.height += block.height;
      previous.boxes.push(...block.boxes);
      block = previous;
    }
    blocks.push(block);
  }
  for (let { boxes, y } of blocks) {
    for (const box of boxes) [box.y, y] = [y, y + box.height + SIZE.rowGap];
  }
}

// Returns an SVG path from offset `fromY` on box `from` to offset `toY` on box `to`.
function buildPath(from, fromY, to, toY) {
  let [x, y] = [from.x + SIZE.width, from.y + fromY];
  const buildCurve = (endX, endY) =>
    `C${(x + endX) / 2} ${y} ${(x + endX) / 2} ${endY} ${endX} ${endY}`;
  let path = `M${x} ${y}`;
  for (const lane of from.lanes.slice(0, to.layer - from.layer - 1)) {
    path += `${buildCurve(lane.x, lane.y)}h${SIZE.width}`;
    [x, y] = [lane.x + SIZE.width, lane.y];
  }
  return path + buildCurve(to.x, to.y + toY);
}
