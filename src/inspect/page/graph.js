// The picture of the open module: forward on the left, backward on the right, and the cut between.

const graph = { module: null, x: 0, y: 0, scale: 1, width: 0, height: 0, boxes: [], crossings: [] };

/** The child of the open module that holds an item, if any does. */
function holderOf(item) {
  while (item && item.parent !== graph.module.id) item = items[item.parent];
  return item;
}

function describeBox(kind, id, half) {
  if (kind !== "item") {
    const value = facts.values[half][id];
    return { thing: value, style: "port", title: value?.name ?? "others" };
  }
  const item = items[id];
  const ops = item.ops.filter((op) => op.half === half);
  return {
    thing: item,
    style: `${ops.every((op) => op.recomputed) ? "recomputed" : halfNames[half]} ${item.isOp ? "op" : "module"}`,
    title: item.title,
    note: item.isOp ? facts.values[half][item.outputs[0]].type : `${counted(ops.length, "op")}, ${time(total(ops, (op) => op.seconds))}`,
  };
}

function drawBox(box) {
  const { x, y, width, height, thing } = box;
  const cut = (text, letter) => {
    const room = Math.floor((width - 10) / letter);
    return text.length > room ? `${text.slice(0, room - 1)}\u2026` : text;
  };
  const frame = { x: x - width / 2, y: y - height / 2, width, height, rx: box.note ? 5 : 11 };
  const open = () => thing?.children?.length && openModule(thing);
  box.element = svg(
    "g",
    {
      class: `box ${box.style}`,
      tabindex: 0,
      click: () => thing && choose(thing),
      dblclick: open,
      keydown: (event) => event.key === "Enter" && thing && (choose(thing), open()),
    },
    svg("title", {}, box.title),
    svg("rect", frame),
    svg("rect", { ...frame, class: "tint" }),
    svg("text", { x, y: box.note ? y - 3 : y + 4, class: box.note ? "title" : "" }, cut(box.title, 7.2)),
    box.note && svg("text", { x, y: y + 12 }, cut(box.note, 6.6)),
  );
  return box.element;
}

/** Draws one half. The shorter half is stretched, so that the two run side by side. */
function drawHalf(view, half, left, layers) {
  const stretch = Math.min((graph.height - 30) / Math.max(view.height - 30, 1), 3);
  const top = (graph.height - view.height * stretch) / 2;
  const boxes = view.boxes.map(([kind, id, x, y, width, height]) => ({
    ...describeBox(kind, id, half), half, x: x + left, y: top + y * stretch, width, height, lift: top + y * stretch - y,
  }));
  for (const [from, to, ...numbers] of view.arrows) {
    const count = numbers.length / 2;
    const points = Array.from({ length: count }, (_, i) => {
      const [x, y] = numbers.slice(2 * i, 2 * i + 2);
      const end = i === 0 ? boxes[from] : i === count - 1 && boxes[to];
      return `${x + left} ${end ? y + end.lift : top + y * stretch}`;
    });
    layers.arrows.append(svg("path", { class: "arrow", d: `M${points[0]}C${points.slice(1).join(" ")}` }));
  }
  layers.boxes.append(...boxes.map(drawBox));
  if (boxes.length) layers.boxes.append(svg("text", { class: `heading ${halfNames[half]}`, x: left + view.width / 2, y: -12 }, halfNames[half]));
  graph.boxes.push(...boxes);
}

/** Draws a curve across the cut for each pair of boxes. Its width shows the number of bytes. */
function drawCrossings(layer, middle) {
  const boxOf = (thing, half) => thing && graph.boxes.find((box) => box.thing === thing && box.half === half);
  for (const value of crossing) {
    const from = boxOf(holderOf(items[value.maker]), 0) ?? boxOf(value, 0);
    for (const to of new Set(value.across.map((reader) => boxOf(holderOf(reader), 1)))) {
      const known = graph.crossings.find((curve) => curve.from === from && curve.to === to);
      if (known) known.values.push(value);
      else if (from || to) graph.crossings.push({ from, to, values: [value] });
    }
  }
  const size = (curve) => total(curve.values, (value) => value.bytes);
  const most = Math.max(1, ...graph.crossings.map(size));
  for (const curve of graph.crossings) {
    const { from, to } = curve;
    const [x1, y1] = from ? [from.x + from.width / 2, from.y] : [middle + 30, to.y + 8];
    const [x2, y2] = to ? [to.x - to.width / 2, to.y] : [middle - 30, from.y - 8];
    from?.element.append(svg("circle", { cx: x1, cy: y1, r: 4 }));
    to?.element.append(svg("circle", { cx: x2, cy: y2, r: 4 }));
    curve.element = svg(
      "path",
      {
        class: "crossing",
        d: `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`,
        "stroke-width": 1 + 6 * Math.sqrt(size(curve) / most),
        "stroke-dasharray": from && to ? "none" : "5 3",
        click: () => choose(curve.values.length === 1 ? curve.values[0] : curve),
      },
      svg("title", {}, `${counted(curve.values.length, "value")}, ${bytes(size(curve))}`),
    );
    layer.append(curve.element);
  }
}

function openModule(module) {
  const views = facts.views[module.id];
  const gap = views[1].boxes.length ? 170 : 0;
  Object.assign(graph, { module, boxes: [], crossings: [], width: views[0].width + gap + views[1].width, height: Math.max(views[0].height, views[1].height) });
  const layers = { crossings: svg("g"), arrows: svg("g"), boxes: svg("g") };
  views.forEach((view, half) => drawHalf(view, half, half * (views[0].width + gap), layers));
  drawCrossings(layers.crossings, views[0].width + gap / 2);
  byId("scene").replaceChildren(...Object.values(layers));

  const trail = [];
  for (let outer = module; outer; outer = items[outer.parent]) {
    const target = outer;
    trail.unshift(...(outer.id ? [" / "] : []), link(outer.title, () => openModule(target)));
  }
  byId("trail").replaceChildren(...trail);
  fit(0.75);
  choose(module);
}

function place() {
  byId("scene").setAttribute("transform", `translate(${graph.x} ${graph.y}) scale(${graph.scale})`);
}

/** Zooms to fit. A picture too tall to fit at the scale `readable` is shown from its top. */
function fit(readable) {
  const { width, height } = byId("graph").getBoundingClientRect();
  graph.scale = Math.min(1.15, (width - 30) / graph.width, Math.max((height - 50) / graph.height, readable));
  graph.x = (width - graph.width * graph.scale) / 2;
  graph.y = Math.max(34, (height - graph.height * graph.scale) / 2 + 10);
  place();
}

function zoom(factor, x = byId("graph").clientWidth / 2, y = byId("graph").clientHeight / 2) {
  const scale = Math.min(Math.max(graph.scale * factor, 0.05), 4);
  graph.x = x - ((x - graph.x) * scale) / graph.scale;
  graph.y = y - ((y - graph.y) * scale) / graph.scale;
  graph.scale = scale;
  place();
}

function choose(thing) {
  for (const box of graph.boxes) box.element.classList.toggle("chosen", box.thing === thing || box.thing?.id === (thing.maker ?? -1));
  for (const curve of graph.crossings) {
    const touches = curve === thing || curve.values.includes(thing) || curve.from?.thing === thing || curve.to?.thing === thing;
    curve.element.classList.toggle("chosen", touches);
  }
  showDetails(thing);
}

/** Opens the module that holds an item or a value, and brings it into sight. */
function reveal(thing) {
  const base = "base" in thing && facts.values[thing.half][thing.base];
  const item = base ? (items[base.maker] ?? base.readers[0]) : thing;
  if (item) openModule(item.isOp ? items[item.parent] : item);
  const box = graph.boxes.find((any) => any.thing === item);
  const y = box ? graph.y + box.y * graph.scale : 50;
  if (y < 30 || y > byId("graph").clientHeight - 30) graph.y += byId("graph").clientHeight / 2 - y;
  place();
  choose(base || thing);
  byId("graph").scrollIntoView({ block: "nearest" });
}

function startGraph() {
  const canvas = byId("graph");
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1) return;
    graph.x += event.movementX;
    graph.y += event.movementY;
    place();
  });
  canvas.addEventListener("wheel", (event) => {
    const frame = canvas.getBoundingClientRect();
    const hasMore = event.deltaY > 0 ? graph.y + graph.height * graph.scale > frame.height - 20 : graph.y < 34;
    if (!event.ctrlKey && !hasMore) return;
    event.preventDefault();
    if (event.ctrlKey) return zoom(Math.exp(-event.deltaY / 400), event.clientX - frame.left, event.clientY - frame.top);
    graph.y -= event.deltaY;
    place();
  }, { passive: false });
  byId("zoom-in").addEventListener("click", () => zoom(1.3));
  byId("zoom-out").addEventListener("click", () => zoom(1 / 1.3));
  byId("zoom-fit").addEventListener("click", () => fit(0));
  // Start inside a module that holds nearly all ops, since its parent would show as one box.
  let first = items[0];
  for (;;) {
    const largest = first.children.find((child) => !child.isOp && child.ops.length > 0.9 * first.ops.length);
    if (!largest) break;
    first = largest;
  }
  openModule(first);
}
