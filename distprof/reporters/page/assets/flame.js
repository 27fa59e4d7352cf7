// The flame graph. Callers are above their callees, and a frame's width is its time.

const FRAME_HEIGHT = 19;
const NARROWEST_SHARE = 0.001;
const READABLE_WIDTH = 80;
const FRAME_KINDS = {
  program: "the program",
  torch: "torch",
  library: "other libraries",
  gc: "garbage collection",
  wait: "waiting",
};

function flameSection(content) {
  const { graphs, names } = content.flames;
  if (!graphs.length) {
    const why = "No calls were recorded after start-up. In standby mode, there are none until a capture.";
    return { root: section("Flame graph", [], element("p", why)) };
  }
  const canvas = element("div.frames");
  const chart = element("div.flame", canvas);
  const status = withAttributes(element("p.note"), { role: "status" });
  const search = withAttributes(element("input"), {
    type: "search",
    placeholder: "Search functions",
    "aria-label": "Search functions. Put a whole name in quotes.",
  });
  const idle = withAttributes(element("input"), { type: "checkbox" });
  const fold = withAttributes(element("input"), { type: "checkbox" });
  const select = choice(graphs.map((graph, index) => [index, graph.name]), load);
  const reset = button("Reset zoom", () => {
    zoomTo(frames[0]);
    chart.focus({ preventScroll: true }); // A disabled button would drop the focus.
  });
  let frames, zoomed, marks;
  let zoomPath = []; // It outlasts folding and a change of rank, which make new frames.
  const frameOf = new WeakMap();
  const graph = () => graphs[select.value];

  function load() {
    const made = framesOf(graph(), names, idle.checked, fold.checked);
    [frames, zoomed] = [made.frames, made.places[rowAlong(graph(), zoomPath)]];
    while (!zoomed.time && zoomed.parent) zoomed = zoomed.parent;
    draw();
  }

  function zoomTo(frame) {
    [zoomed, zoomPath] = [frame, pathTo(graph(), frame.row)];
    draw();
  }

  // Whether its label has room is left to the styles, which follow the window's width.
  function markOf(frame) {
    const shares = [frame.start - zoomed.start, frame.time].map((time) => time / zoomed.time);
    const [left, width] = frame.depth > zoomed.depth ? shares : [0, 1];
    const mark = element(`div.mark.${frame.kind}`, element("span", frame.name));
    mark.classList.toggle("is-match", frame.isMatch);
    mark.classList.toggle("is-above", frame.depth < zoomed.depth);
    Object.assign(mark.style, { left: percent(left), width: percent(width) });
    mark.style.top = `${frame.depth * FRAME_HEIGHT}px`;
    frameOf.set(mark, frame);
    return mark;
  }

  function draw() {
    const shown = new Set();
    for (let frame = zoomed; frame; frame = frame.parent) shown.add(frame);
    for (const frame of frames) {
      const isWide = frame.time / zoomed.time >= NARROWEST_SHARE;
      if (frame.depth > zoomed.depth && shown.has(frame.parent) && isWide) shown.add(frame);
    }
    const matched = searchFrames(frames, matcherOf(search.value), zoomed, (frame) => shown.has(frame));
    marks = new Map([...shown].map((frame) => [frame, markOf(frame)]));
    const depth = Math.max(...[...shown].map((frame) => frame.depth));
    canvas.style.height = `${(depth + 1) * FRAME_HEIGHT}px`;
    canvas.replaceChildren(...marks.values());
    chart.classList.toggle("has-search", search.value !== "");
    reset.disabled = zoomed === frames[0];
    hideTooltip();
    const hint = "Click a frame to zoom, or use the arrows and Enter.";
    status.textContent = search.value ? aboutMatches(matched) : hint;
  }

  function aboutMatches({ within, undrawn, outside }) {
    if (within) {
      const narrow = undrawn ? ` Of that, ${formatMicroseconds(undrawn)} is too narrow to draw.` : "";
      const rest = outside > 0 ? ` Another ${formatMicroseconds(outside)} is outside this zoom.` : "";
      return `Matches take ${timeAndShare(within, zoomed)} of ${zoomed.name}.${narrow}${rest}`;
    }
    if (outside) return `Nothing matches in this zoom. Matches take ${formatMicroseconds(outside)} outside it.`;
    const matches = matcherOf(search.value);
    const hidden = graph().frames.filter(([, name, total]) => total && matches(names[name][0]));
    if (!hidden.length) return "Nothing matches.";
    const isFolded = idle.checked || hidden.some(([, , , busy]) => busy);
    return isFolded ? "The matches are in folded libraries." : "The matches are in idle threads.";
  }

  function timeAndShare(time, whole = frames[0]) {
    return `${formatMicroseconds(time)} (${formatShare(time / (whole.time || 1))})`;
  }

  function describe(mark) {
    const frame = frameOf.get(mark);
    const own = Math.max(frame.time - sum(frame.children.map((child) => child.time)), 0);
    const rows = [[content.hasGpu ? "total on the host" : "total", timeAndShare(frame.time)]];
    if (graph().steps) rows.push(["in a mean step", formatMicroseconds(frame.time / graph().steps)]);
    if (frame.kind !== "group") rows.push(["outside the frames below", timeAndShare(own)]);
    return [element("b", frame.name), figures(rows)];
  }

  function beside(mark, right, down) {
    const frame = frameOf.get(mark);
    if (down) return marks.get(down < 0 ? frame.parent : frame.children.find((c) => marks.has(c)));
    const level = [...marks.keys()].filter((each) => each.depth === frame.depth);
    level.sort((a, b) => a.start - b.start);
    return marks.get(level[level.indexOf(frame) + right]);
  }

  function revealWidestMatch() {
    const matches = [...marks.keys()].filter((frame) => frame.isMatch);
    const widest = matches.sort((a, b) => b.time - a.time)[0];
    if (widest) chart.scrollTop = widest.depth * FRAME_HEIGHT - chart.clientHeight * 0.7;
    return marks.get(widest);
  }

  function zoomUntilMatchIsReadable() {
    const [widest] = frames.filter((frame) => frame.isMatch).sort((a, b) => b.time - a.time);
    if (!widest?.time) return;
    const hasRoom = (outer) => (widest.time / outer.time) * chart.clientWidth >= READABLE_WIDTH;
    let frame = widest;
    while (frame.parent && hasRoom(frame.parent)) frame = frame.parent;
    zoomTo(frame);
  }

  const cursor = explorable(chart, "Flame graph", {
    describe,
    beside,
    first: () => marks.get(zoomed),
  });
  chart.addEventListener("click", (event) => {
    const frame = frameOf.get(event.target.closest(".mark"));
    if (frame) zoomTo(frame);
  });
  chart.addEventListener("keydown", (event) => {
    const target = { Enter: frameOf.get(cursor.current()), Escape: frames[0] }[event.key];
    if (!target) return;
    zoomTo(target);
    cursor.moveTo(marks.get(target));
  });
  search.addEventListener("input", () => {
    draw();
    revealWidestMatch();
  });
  for (const box of [idle, fold]) box.addEventListener("change", load);
  idle.checked = graphs.some(({ frames: [[, , , busy]] }) => !busy);
  load();

  const scope = content.steadySteps ? "in all steady steps" : "in the whole run, or from its first collective";
  const limit = content.ranks > graphs.length && graphs.length > 1;
  const some = `${graphs.length} of ${formatCount(content.ranks)} ranks are here: those in findings, the busiest, and the least busy.`;
  const ahead =
    "The host runs ahead of the GPU, so this is the time to launch work and to wait for it. " +
    "The parts of a step have the GPU's time instead. ";
  const whose = content.hasGpu ? "The host's time" : "Time";
  const about = `${whose} ${scope}, summed over threads and workers. `;
  const legend = Object.entries(FRAME_KINDS).map(([kind, label]) => swatched(kind, label));
  const root = section(
    "Flame graph",
    [
      graphs.length > 1 ? withAttributes(select, { "aria-label": "Rank" }) : null,
      search,
      element("label", fold, "Fold libraries"),
      element("label", idle, "Idle threads"),
      reset,
    ],
    element("p.note", about, content.hasGpu ? ahead : null, limit ? some : null),
    chart,
    element("div.foot", status, element("div.legend", legend)),
  );
  const evidenceOf = (calls) => ({
    root,
    show() {
      [select.value, fold.checked, zoomPath] = [calls.graph, false, []];
      search.value = calls.function ? `"${calls.function}"` : "";
      load();
      // The cause may itself be a wait.
      if (calls.function && !idle.checked && !chart.querySelector(".is-match")) idle.click();
      zoomUntilMatchIsReadable();
      cursor.startAt(revealWidestMatch());
      return chart;
    },
    hide() {
      search.value = "";
      zoomTo(frames[0]);
    },
  });
  return { root, evidenceOf };
}
