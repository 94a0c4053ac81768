// Fills in the heading, and starts each section.

document.title = `${facts.title}: gradcut report`;
byId("title").textContent = facts.title;
byId("call").textContent = `${facts.values.length > 1 ? "Forward and backward" : "Forward"} on ${facts.device}, with ${facts.inputs.join(", ") || "no inputs"}`;
for (const [name, figure] of [
  ["parameters", amount(facts.parameters, "")],
  ["a step", time(facts.profile.seconds)],
  ["arena", bytes(facts.plan.arena_bytes)],
  ["across the cut", bytes(total(crossing, (value) => value.bytes))],
]) {
  byId("figures").append(html("div", {}, html("dt", {}, name), html("dd", {}, figure)));
}
startGraph();
startSearch();
startMemory();
startTime();
