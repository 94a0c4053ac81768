// The panel beside the graph, and the search.

const nameLink = (thing) => link(thing.name ?? (thing.isOp ? thing.title : thing.path || thing.title), () => reveal(thing));

function listing(heading, things, columns) {
  const most = 30;
  if (!things.length) return [];
  return [
    html("h3", {}, heading),
    table(null, things.slice(0, most).map((thing) => [nameLink(thing), ...columns(thing)])),
    things.length > most ? html("p", {}, `and ${things.length - most} more`) : "",
  ];
}
const valueListing = (heading, values) => listing(heading, values, (value) => [value.type]);
const opListing = (heading, ops) => listing(heading, ops, (op) => [facts.values[op.half][op.outputs[0]].type]);
const savedListing = (values) =>
  listing(`Saved for backward: ${bytes(total(values, (value) => value.bytes))}`, [...values].sort((a, b) => b.bytes - a.bytes), (value) => [bytes(value.bytes)]);
const factTable = (rows) => table(null, rows.filter(([, cell]) => cell), "facts");

function aboutValue(value) {
  const origin = "from" in value && facts.values[0][value.from];
  return [
    html("h3", {}, value.name),
    factTable([
      ["type", `${value.type}, ${bytes(value.bytes)}`],
      ["half", halfNames[value.half]],
      ["role", !origin && value.role],
      ["made by", items[value.maker] && nameLink(items[value.maker])],
      ["cut", value.across ? "crosses to backward" : items[value.maker]?.recomputed && "recomputed"],
      ["saved as", origin && nameLink(origin)],
      ["gradient of", value.gradient_of],
    ]),
    ...opListing("Read by", value.readers),
    ...opListing("Read in backward by", value.across ?? []),
  ];
}

function aboutOp(op) {
  const values = (ids) => ids.map((id) => facts.values[op.half][id]);
  return [
    html("h3", {}, op.title),
    factTable([
      ["half", op.recomputed ? "recomputed in backward" : halfNames[op.half]],
      ["module", op.path],
      ["from", op.where],
      ["gradient of", op.gradient_of],
      ["time", op.seconds && `${time(op.seconds)}, ${percent(op.seconds, facts.profile.seconds)} of the step`],
      ["work", amount(op.flops, "FLOP") + (op.seconds ? `, at ${amount(op.flops / op.seconds, "FLOP/s")}` : "")],
      ["fused in it", op.names.slice(op.outputs.length).join(", ")],
    ]),
    ...valueListing("Reads", values(op.inputs)),
    ...valueListing("Makes", values(op.outputs)),
  ];
}

function aboutModule(module) {
  const own = new Set(module.ops);
  const figures = halfNames.map((name, half) => {
    const ops = module.ops.filter((op) => op.half === half);
    return [name, ops.length && `${counted(ops.length, "op")}, ${time(total(ops, (op) => op.seconds))}, ${amount(total(ops, (op) => op.flops), "FLOP")}`];
  });
  return [
    html("h3", {}, module.path || module.title),
    factTable([...figures, ["recomputed", String(module.ops.filter((op) => op.recomputed).length || "")]]),
    module === graph.module ? "" : html("p", {}, html("button", { id: "open", click: () => openModule(module) }, "Open")),
    ...savedListing(crossing.filter((value) => own.has(items[value.maker]))),
  ];
}

function showDetails(thing) {
  const about = thing.values ? () => savedListing(thing.values) : "base" in thing ? aboutValue : thing.isOp ? aboutOp : aboutModule;
  byId("details").replaceChildren(...about(thing));
}

/** Everything that the search can find, with its kind. The forward half's entries come first. */
const catalogue = [
  ...items.filter((item) => !item.isOp && item.path.endsWith(item.title)).map((item) => [item.path, item, "module"]),
  ...facts.values.flatMap((values) =>
    Object.values(values).filter((value) => value.half === 0 || !["parameter", "buffer", "input"].includes(value.role))
      .map((value) => [value.name, value, `${halfNames[value.half]} value`])),
  ...items[0].ops.flatMap((op) => op.names.slice(op.outputs.length).map((name) => [name, op, `fused in ${halfNames[op.half]}`])),
  ...items[0].ops.map((op) => [`${op.title} ${op.path}`, op, `${halfNames[op.half]} op`]),
];

/** Searches the catalogue. Exact matches come first, then prefix matches, then the rest. */
function find(query) {
  const rank = ([name]) => (name === query ? 0 : name.startsWith(query) ? 1 : 2);
  return catalogue.filter(([name]) => name.toLowerCase().includes(query.toLowerCase())).sort((a, b) => rank(a) - rank(b));
}

function startSearch() {
  const [field, list] = [byId("search"), byId("matches")];
  const take = ([, thing]) => {
    list.hidden = true;
    reveal(thing);
  };
  field.addEventListener("input", () => {
    const found = find(field.value);
    list.hidden = field.value === "";
    list.replaceChildren(
      table(null, found.slice(0, 12).map((entry) => [link(entry[0], () => take(entry)), entry[2]])),
      html("p", {}, found.length ? `${found.length} found` : "Nothing has that name. A pass may have replaced it: try gradcut why."),
    );
  });
  field.addEventListener("keydown", (event) => {
    const [first] = event.key === "Enter" ? find(field.value) : [];
    if (first) take(first);
    if (event.key === "Escape") list.hidden = true;
  });
}
