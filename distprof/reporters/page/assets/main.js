// Puts the page together.

function summaryOf({ ranks, seconds, steadySteps, steadySeconds, warmUpSeconds }) {
  const facts = [counted(ranks, "rank"), `${formatSeconds(seconds)} recorded`];
  if (steadySteps) {
    const mean = formatSeconds(steadySeconds / steadySteps);
    facts.push(`${counted(steadySteps, "steady step")} of ${mean} on average`);
  }
  if (warmUpSeconds.length) {
    facts.push(`${formatSeconds(sum(warmUpSeconds))} of start-up and warm-up`);
  }
  return facts.join(" · ");
}

function drawPage(content) {
  const heatMap = content.grid && heatMapSection(content.grid);
  const flame = flameSection(content);
  const memory = content.memory.length ? memorySection(content.memory) : null;
  const tables = new Map(content.tables.map((table) => [table.title, tableSection(table)]));
  const noSteps =
    "No steps were recorded. An optimizer's step ends one, and so does distprof.step(). " +
    "In torch.profiler's traces, its own step() does.";
  const sections = [
    findingsSection(content, { heatMap, flame, memory, tables }),
    ...(content.pipeline ? [pipelineSection(content.pipeline, content.grid)] : []),
    ...(heatMap
      ? [heatMap.root, breakdownSection(content.grid, content.aboutParts)]
      : [section("Steps", [], element("p", noSteps))]),
    flame.root,
    ...(memory ? [memory] : []),
    ...[...tables.values()].map((table) => table.root),
  ];
  const links = sections.map((each) =>
    withAttributes(element("a", each.querySelector("h2").textContent), { href: `#${each.id}` }),
  );
  const rest = content.warningsInAll - content.warnings.length;
  document.title = `${content.title} – distprof report`;
  document.body.append(
    element(
      "header",
      element("h1", "distprof report ", element("span", content.title)),
      element("p.summary", summaryOf(content)),
      element("p.bound", content.bound),
      element("nav", links),
      content.warnings.map((warning) => element("p.warning", `Warning: ${warning}`)),
      rest ? element("p.warning", `distprof report prints ${counted(rest, "more warning")}.`) : null,
    ),
    element("main", sections),
    tooltip,
  );
}

drawPage(JSON.parse(document.getElementById("content").textContent));
