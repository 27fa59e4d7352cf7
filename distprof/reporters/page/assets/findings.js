// The ranked findings, each with what to try and a way to its evidence.

// `tables` has those of tableSection() by their titles.
function findingsSection(content, { heatMap, flame, memory, tables }) {
  function message({ message: text, function: name }) {
    const at = name ? wholeNameAt(text, name) : -1;
    if (at < 0) return element("p", text);
    return element("p", text.slice(0, at), element("code", name), text.slice(at + name.length));
  }

  function words(finding) {
    const commands = (finding.commands ?? []).map((line) => element("pre", element("code", line)));
    const advice = finding.advice ? element("p.advice", finding.advice) : null;
    return element("div.words", message(finding), advice, commands);
  }

  function ways(finding, number) {
    const { steps, calls, row } = finding;
    const marked = (what) => `Finding ${number} is about ${what}.`;
    const table = row && tables.get(row.table);
    return [
      steps && visitButton("Show steps", number, heatMap.evidenceOf(steps), marked(steps.text)),
      calls && visitButton("Show calls", number, flame.evidenceOf(calls), marked(calls.text)),
      table ? visitButton(row.label, number, table.evidenceOf(row.index), marked(row.text)) : null,
    ];
  }

  function item(finding, index) {
    const fill = element("i");
    fill.style.width = percent(Math.min(finding.lostShare, 1));
    const cost = element(
      "div.cost",
      element("b", finding.lost),
      element("span.note", finding.lostPercent),
      element("div.meter", fill),
    );
    return element("li", cost, words(finding), element("div.controls", ways(finding, index + 1)));
  }

  function memoryItem(finding, index) {
    const cost = element("div.cost", element("b", finding.size), element("span.note", finding.unit));
    const number = content.findings.length + index + 1;
    const graph = memory && { root: memory, show: () => memory.querySelector(".memory-graph"), hide() {} };
    const way = graph && visitButton("Show memory", number, graph, `Finding ${number} is about memory.`);
    return element("li", cost, words(finding), element("div.controls", way));
  }

  const items = [...content.findings.map(item), ...content.memoryFindings.map(memoryItem)];
  const notes = content.notes.map((note) => element("p.note", note));
  if (!items.length) {
    return section("Findings", [], element("p", content.noFindings), notes);
  }
  const rest = content.findingsInAll - content.findings.length;
  return section(
    "Findings",
    [],
    element("ol.findings", items),
    rest ? element("p.note", `distprof report prints ${counted(rest, "smaller one")} too.`) : null,
    notes,
  );
}

// Not where it is part of a longer word, as "log" is of "logging".
function wholeNameAt(text, name) {
  for (let at = text.indexOf(name); at >= 0; at = text.indexOf(name, at + 1)) {
    if (!/\w/.test((text[at - 1] ?? "") + (text[at + name.length] ?? ""))) return at;
  }
  return -1;
}
