// The profile, and what a memory budget costs.

function timeTable(id, heading, entries, name) {
  const { seconds: whole, peak_flops_per_second: peak } = facts.profile;
  const rows = entries.map((entry) => {
    const rate = entry.seconds > 0 ? entry.flops / entry.seconds : 0;
    const share = Math.min((100 * entry.seconds) / whole, 100);
    const bar = `background: linear-gradient(90deg, #2f6fcb2e ${share}%, transparent ${share}%)`;
    return [html("div", { style: bar }, name(entry)), time(entry.seconds), percent(entry.seconds, whole), (rate / 1e9).toFixed(1), percent(rate, peak)];
  });
  byId(id).append(html("h3", {}, heading), table(["", "time", "share", "GFLOP/s", "of peak"], rows));
}

function drawBudgets() {
  const chart = byId("budget");
  const points = facts.budgets;
  const frame = { left: 62, right: 530, top: 20, bottom: 240 };
  const y = verticalAxis(chart, Math.max(...points.map((point) => point.seconds)), time, frame);
  const across = ticks(points[0].bytes);
  const x = (size) => frame.left + ((frame.right - frame.left) * size) / across.at(-1);
  const centred = (text, atX, atY) => svg("text", { x: atX, y: atY, "text-anchor": "middle" }, text);
  chart.append(
    ...across.map((tick) => centred(bytes(tick), x(tick), 256)),
    centred(points.length > 1 ? "the arena" : "the arena, which no budget makes smaller", 296, 274),
    svg("polyline", { class: "curve", points: points.map((point) => `${x(point.bytes)},${y(point.seconds)}`).join(" ") }),
  );
  points.forEach((point, i) => {
    const tip = svg("title", {}, `--memory-budget ${point.bytes}: ${time(point.seconds)}`);
    chart.append(
      svg("circle", { cx: x(point.bytes), cy: y(point.seconds), r: 4, style: "fill: var(--forward)" }, tip),
      centred(i ? `${(point.seconds / points[0].seconds).toFixed(2)}\u00d7` : "no budget", x(point.bytes), y(point.seconds) + (i % 2 ? 17 : -9)),
    );
  });
}

function startTime() {
  const profile = facts.profile;
  if (profile.peak_flops_per_second > 0) {
    byId("machine").textContent =
      `The measured peak is ${amount(profile.peak_flops_per_second, "FLOP/s")}, and main memory gives ${bytes(profile.peak_bytes_per_second)}/s. ` +
      "Work is counted as the plain algorithm does it, so Winograd's convolution can pass the peak.";
  }
  timeTable("by-op", "By half and by op", [...profile.by_half, ...profile.by_op], (entry) => entry.name);
  const modules = profile.by_module.filter((entry) => entry.name && entry.seconds > profile.seconds / 200);
  timeTable("by-module", "By module, from half a percent", modules, (entry) => {
    const module = items.find((item) => !item.isOp && item.path === entry.name);
    const indent = `padding-left: ${10 * (entry.name.split(".").length - 1)}px`;
    return html("span", { style: indent }, module ? link(module.title, () => reveal(module)) : entry.name);
  });
  const slowest = [...items[0].ops].sort((a, b) => b.seconds - a.seconds).slice(0, 14);
  timeTable("slowest", "The slowest ops", slowest, (op) => [nameLink(op), ` ${op.path}`]);
  drawBudgets();
}
