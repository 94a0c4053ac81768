// The arena: a rectangle for each buffer, over the stages in which it is alive.

function startMemory() {
  const { buffers, stages, arena_bytes: size, first_backward_stage: cut } = facts.plan;
  const chart = byId("arena");
  const frame = { left: 58, right: 892, top: 22, bottom: 314 };
  const y = verticalAxis(chart, size, bytes, frame);
  const x = (stage) => frame.left + ((frame.right - frame.left) * stage) / Math.max(stages, 1);

  const alive = new Array(stages + 1).fill(0);
  for (const buffer of buffers) {
    alive[buffer.first_stage] += buffer.bytes;
    alive[buffer.last_stage + 1] -= buffer.bytes;
  }
  let peak = 0;
  for (let stage = 1; stage <= stages; ++stage) {
    alive[stage] += alive[stage - 1];
    if (alive[stage] > alive[peak]) peak = stage;
  }
  const isAtPeak = (buffer) => buffer.first_stage <= peak && peak <= buffer.last_stage;
  const show = (buffer) => {
    const half = buffer.first_stage >= cut ? 1 : 0;
    const value = Object.values(facts.values[half]).find((any) => any.name === buffer.name);
    if (value) reveal(value);
  };

  for (const buffer of buffers) {
    const area = {
      x: x(buffer.first_stage), width: x(buffer.last_stage + 1) - x(buffer.first_stage),
      y: y(buffer.offset + buffer.bytes), height: y(0) - y(buffer.bytes),
    };
    if (area.height < 0.05) continue;
    const style = `buffer ${buffer.kind}${isAtPeak(buffer) ? " at-peak" : ""}`;
    const tip = `${buffer.name}\n${bytes(buffer.bytes)}, ${buffer.kind}\n${buffer.module}`;
    chart.append(svg("rect", { ...area, class: style, click: () => show(buffer) }, svg("title", {}, tip)));
  }
  const steps = alive.slice(0, stages).map((live, stage) => `V${y(live)}H${x(stage + 1)}`);
  chart.append(
    svg("path", { class: "curve", d: `M${x(0)} ${y(0)}${steps.join("")}` }),
    svg("line", { class: "mark", x1: x(peak + 0.5), x2: x(peak + 0.5), y1: 16, y2: frame.bottom }),
    svg("text", { x: Math.min(x(peak + 0.5), 850), y: 12, "text-anchor": "middle" }, `peak, ${bytes(alive[peak])}`),
  );
  [[0, Math.min(cut, stages)], [cut, stages]].forEach(([first, end], half) => {
    if (end <= first) return;
    chart.append(
      svg("rect", { class: `buffer ${halfNames[half]}`, x: x(first), width: x(end) - x(first), y: 318, height: 4 }),
      svg("text", { x: x((first + end) / 2), y: 336, "text-anchor": "middle" }, `${halfNames[half]}, ${counted(end - first, "stage")}`),
    );
  });

  const tenants = buffers.filter(isAtPeak).sort((a, b) => b.bytes - a.bytes);
  byId("peak").append(
    html("h3", {}, `${counted(tenants.length, "buffer")} at the peak`),
    table(null, tenants.slice(0, 200).map((buffer) => [
      [link(buffer.name, () => show(buffer)), html("p", { style: "margin: 0; font-size: 11px" }, buffer.module)],
      buffer.kind, bytes(buffer.bytes),
    ])),
  );
}
